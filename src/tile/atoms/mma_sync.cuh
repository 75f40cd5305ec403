// The multiply-accumulate atom of NVIDIA's matrix units, for the 16-bit types and tf32.
#pragma once

#include "tile/numeric.cuh"

namespace convolt::tile {

/// k is `packs` times 16 bytes.
template <DataType type, int columns, int packs = 2>
struct MmaSyncAtom {
  static_assert(columns == 8 || columns == 16);
  static constexpr int m = 16;
  static constexpr int n = columns;
  static constexpr int pack = 16 / size_of(type);
  static constexpr int k = packs * pack;
  static constexpr int sums = n / 2;
  static constexpr int run = 2;

  using A = Vector<u32, 2 * packs>;
  using B = Vector<u32, n / 8 * packs>;
  using C = Vector<float, sums>;
  using Half = MmaSyncAtom<type, columns, 1>;

  static constexpr int row(int lane, int sum) { return lane / 4 + sum / 2 % 2 * 8; }
  static constexpr int column(int lane, int sum) { return lane % 4 * 2 + sum % 2 + sum / 4 * 8; }

  template <Major major>
  static CONVOLT_INLINE A load_a(int lane, auto&& address) {
    return load_quarters<major, 2 * packs>(
        lane, [&](int quarter, int i, int j) { return address(quarter % 2 * 8 + i, quarter / 2 * pack + j); });
  }

  template <Major major>
  static CONVOLT_INLINE B load_b(int lane, auto&& address) {
    return load_quarters<major, n / 8 * packs>(
        lane, [&](int quarter, int i, int j) { return address(quarter / packs * 8 + i, quarter % packs * pack + j); });
  }

  static CONVOLT_INLINE B gather_b(int lane, auto&& word) {
    B fragment;
    CONVOLT_UNROLL
    for (int quarter = 0; quarter < n / 4; ++quarter) {
      fragment[quarter] = word(quarter / 2 * 8 + lane / 4, (quarter % 2 * 4 + lane % 4) * k / 8);
    }
    return fragment;
  }

  /// Has no loop: hundreds of unrolled copies of one would take NVRTC a minute.
  static CONVOLT_INLINE void multiply(C& c, const A& a, const B& b) {
    if constexpr (n == 8) {
      mma_sync<type>(c, a, b);
    } else {
      auto parts = bit_cast<Vector<Vector<float, 4>, 2>>(c);
      const auto columns_of = bit_cast<Vector<Vector<u32, packs>, 2>>(b);
      mma_sync<type>(parts[0], a, columns_of[0]);
      mma_sync<type>(parts[1], a, columns_of[1]);
      c = bit_cast<C>(parts);
    }
  }

 private:
  /// A quarter is 8 rows by one pack, and fills one register of each lane.
  template <Major major, int count>
  static CONVOLT_INLINE Vector<u32, count> load_quarters(int lane, auto&& address) {
    Vector<u32, count> fragment;
    const int quarter = lane / 8 % count;
    if constexpr (major == Major::k) {
      fragment = ldmatrix<count, false>(address(quarter, lane % 8, 0));
    } else if constexpr (type != DataType::tf32) {
      fragment = ldmatrix<count, true>(address(quarter, 0, lane % 8));
    } else {  // ldmatrix transposes only 16-bit elements
      CONVOLT_UNROLL
      for (int index = 0; index < count; ++index) fragment[index] = load<u32>(address(index, lane / 4, lane % 4));
    }
    if constexpr (type == DataType::tf32) {
      CONVOLT_UNROLL
      for (int index = 0; index < count; ++index) fragment[index] = round_to_tf32(fragment[index]);
    }
    return fragment;
  }
};

}  // namespace convolt::tile
