// The multiply-accumulate atom of AMD's matrix units: MFMA on CDNA, WMMA on RDNA.
//
// In hardware a lane's sums run down a column. The atom passes B as the first operand and A as the second, so that they
// run along a row and can be stored together.
#pragma once

#include "tile/isa/shortcuts.cuh"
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
    return load_line<major, 1>(lane, lane % 16, address);
  }

  template <Major major>
  static CONVOLT_INLINE B load_b(int lane, auto&& address) {
    return load_line<major, whole_lines ? 2 : 1>(lane, line_of_b(lane), address);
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

  /// Neighbouring lines are held by lanes `spacing` apart.
  template <Major major, int spacing>
  static CONVOLT_INLINE A load_line(int lane, int line, auto&& address) {
    if constexpr (major == Major::mn && size_of(type) == 2) {
      const auto slice = load_across<spacing>(lane, line, address);
      if constexpr (whole_lines) {
        return joined(lane, slice);
      } else {
        return slice;
      }
    } else {
      constexpr int width = major == Major::k ? min(depth, k / 2) : 1;
      Vector<Vector<Element<type>, width>, depth / width> pieces;
      CONVOLT_UNROLL
      for (int piece = 0; piece < depth / width; ++piece) {
        pieces[piece] = load<Vector<Element<type>, width>>(address(line, first_k(lane) + piece * width));
      }
      return bit_cast<A>(pieces);
    }
  }

  /// There is no transposing load. So each lane loads a row of a square of elements, and the lanes that share the
  /// square turn it over: they swap its off-diagonal quarters, then the quarters of those, down to single elements.
  template <int spacing>
  static CONVOLT_INLINE auto load_across(int lane, int line, auto&& address) {
    constexpr int side = m * k / wave_size;
    auto words = load<Vector<u32, side / 2>>(address(line & -side, lane / 16 * side + (line & (side - 1))));
    static_for<side / 4>([&](auto level) {
      constexpr int half = side / 2 >> level.value;
      const bool lower = line & half;
      CONVOLT_UNROLL
      for (int left = 0; left < side / 2; ++left) {
        if (left & half / 2) continue;
        const int right = left + half / 2;
        const u32 first = words[left];
        const u32 second = words[right];
        const u32 received = swap_lanes<half * spacing>(lower ? first : second);
        words[left] = lower ? received : first;
        words[right] = lower ? second : received;
      }
    });
    CONVOLT_UNROLL
    for (u32& word : words.values) {
      const u32 other = swap_lanes<spacing>(word);
      word = line & 1 ? other >> 16 | (word & 0xffff0000) : other << 16 | (word & 0xffff);
    }
    return words;
  }

  /// A whole line, from the slices that the two halves of the wave hold.
  static CONVOLT_INLINE A joined(int lane, const Vector<u32, 4>& slice) {
    A whole;
    CONVOLT_UNROLL
    for (int index = 0; index < 4; ++index) {
      const u32 own = slice[index];
      const u32 other = swap_lanes<16>(own);
      whole[index] = lane < 16 ? own : other;
      whole[index + 4] = lane < 16 ? other : own;
    }
    return whole;
  }
};

}  // namespace convolt::tile
