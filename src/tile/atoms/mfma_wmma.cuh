// The multiply-accumulate atom of AMD's matrix units: MFMA on CDNA, WMMA on RDNA.
//
// In hardware a lane's sums run down a column. The atom passes B as the first operand and A as the second, so that they
// run along a row and can be stored together.
#pragma once

#include "tile/numeric.cuh"

namespace convolt::tile {

template <DataType type, int columns>
struct MfmaWmmaAtom {
  static_assert(columns == 16);
  static constexpr int m = 16;
  static constexpr int n = 16;
  static constexpr int k = 32 / size_of(type);
  static constexpr int sums = m * n / wave_size;
  static constexpr int run = 4;

  /// On RDNA3 both halves of the wave hold whole lines. Elsewhere each 16 lanes hold a slice of k; which slice does not
  /// matter, so long as A and B agree.
  static constexpr bool whole_lines = !target.is_cdna() && target.version < 0x1200;
  static constexpr int depth = whole_lines ? k : k * 16 / wave_size;
  static constexpr int registers = depth * size_of(type) / 4;

  using A = Vector<u32, registers>;
  using B = A;
  using C = Vector<float, sums>;

  static constexpr int row(int lane, int /*sum*/) { return lane % 16; }
  static constexpr int column(int lane, int sum) { return lane / 16 * sums + sum; }

  template <Major major>
  static CONVOLT_INLINE A load_a(int lane, auto&& address) {
    return load_line<major>(lane, lane % 16, address);
  }

  template <Major major>
  static CONVOLT_INLINE B load_b(int lane, auto&& address) {
    return load_line<major>(lane, line_of_b(lane), address);
  }

  static CONVOLT_INLINE B gather_b(int lane, auto&& word) {
    B fragment;
    CONVOLT_UNROLL
    for (int index = 0; index < registers; ++index)
      fragment[index] = word(line_of_b(lane), first_k(lane) + index * k / 8);
    return fragment;
  }

  static CONVOLT_INLINE void multiply(C& c, const A& a, const B& b) {
    if constexpr (size_of(type) == 4) {
      mfma<type>(c, Vector<u32, 1>{b[0]}, Vector<u32, 1>{a[0]});
      mfma<type>(c, Vector<u32, 1>{b[1]}, Vector<u32, 1>{a[1]});
    } else if constexpr (sums == 4) {
      mfma<type>(c, b, a);
    } else {
      wmma<type>(c, b, a);
    }
  }

 private:
  /// RDNA3 deals the results out to the two halves of the wave in turn; shuffling B's lines undoes that.
  static constexpr int line_of_b(int lane) { return whole_lines ? lane % 2 * 8 + lane % 16 / 2 : lane % 16; }
  static constexpr int first_k(int lane) { return whole_lines ? 0 : lane / 16 * depth; }

  template <Major major>
  static CONVOLT_INLINE A load_line(int lane, int line, auto&& address) {
    constexpr int width = major == Major::k ? min(depth, k / 2) : 1;
    const int first = first_k(lane);
    Vector<Vector<Element<type>, width>, depth / width> pieces;
    CONVOLT_UNROLL
    for (int piece = 0; piece < depth / width; ++piece) {
      pieces[piece] = load<Vector<Element<type>, width>>(address(line, first + piece * width));
    }
    return bit_cast<A>(pieces);
  }
};

}  // namespace convolt::tile
