// The multiply-accumulate atom of the vector units: true f32, on any target.
#pragma once

#include "tile/numeric.cuh"

namespace convolt::tile {

template <DataType type, int columns>
struct FmaAtom {
  static constexpr int m = 16;
  static constexpr int n = columns;
  static constexpr int k = 32 / size_of(type);
  static constexpr int lanes_across = wave_size / 8;
  static constexpr int lane_columns = n / lanes_across;
  static constexpr int sums = 2 * lane_columns;
  static constexpr int run = 2;

  template <int lines>
  struct Fragment {
    float values[lines][k];
  };
  using A = Fragment<2>;
  using B = Fragment<lane_columns>;
  using C = Vector<float, sums>;

  static constexpr int row(int lane, int sum) { return lane / lanes_across + sum / lane_columns * 8; }
  static constexpr int column(int lane, int sum) {
    return lane % lanes_across * 2 + sum % 2 + sum % lane_columns / 2 * 2 * lanes_across;
  }

  template <Major major>
  static CONVOLT_INLINE A load_a(int lane, auto&& address) {
    return load_lines<major, 2>([&](int line, int j) { return address(row(lane, line * lane_columns), j); });
  }

  template <Major major>
  static CONVOLT_INLINE B load_b(int lane, auto&& address) {
    return load_lines<major, lane_columns>([&](int line, int j) { return address(column(lane, line), j); });
  }

  static CONVOLT_INLINE void multiply(C& c, const A& a, const B& b) {
    CONVOLT_UNROLL
    for (int j = 0; j < k; ++j) {
      CONVOLT_UNROLL
      for (int sum = 0; sum < sums; ++sum) {
        c[sum] = fma(a.values[sum / lane_columns][j], b.values[sum % lane_columns][j], c[sum]);
      }
    }
  }

 private:
  template <Major major, int lines>
  static CONVOLT_INLINE Fragment<lines> load_lines(auto&& address) {
    constexpr int width = major == Major::k ? k / 2 : 1;
    Fragment<lines> fragment;
    CONVOLT_UNROLL
    for (int line = 0; line < lines; ++line) {
      CONVOLT_UNROLL
      for (int j = 0; j < k; j += width) {
        const auto values = load_widened<type, width>(address(line, j));
        CONVOLT_UNROLL
        for (int index = 0; index < width; ++index) fragment.values[line][j + index] = values[index];
      }
    }
    return fragment;
  }
};

}  // namespace convolt::tile
