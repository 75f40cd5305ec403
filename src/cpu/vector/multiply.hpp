// The micro-kernel of every convolution and contraction: a tile of sums in registers, fed through tables of offsets.
#pragma once

#include "cpu/vector/lanes.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// Where one tile's sums go.
struct TileEnd {
  const std::byte* addend;
  std::byte* out;
  const Index* out_rows;
  int rows;
  int lanes;       // of each column but the last
  int last_lanes;  // of the last column
};

/// The way out for ragged tiles and f16, shared by all shapes.
[[gnu::noinline]] inline void store_tile(const Multiply& task, const TileEnd& end, const Floats* sums, int columns) {
  with_format(task.format, [&]<Format format> {
    for (int row = 0; row < end.rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        Floats sum = *sums++;
        if (end.addend) sum += load<Format::word>(end.addend + row * task.addend_row + column * task.column.addend);
        store<format>(sum, end.out + end.out_rows[row] + column * task.column.out,
                      column + 1 < columns ? end.lanes : end.last_lanes);
      }
    }
  });
}

template <int rows, int columns>
class Sums {
 public:
  HWY_INLINE Sums() {
#pragma GCC unroll 32
    for (Floats& value : values_) value = hn::Zero(floats);
  }

  /// An operand without the lanes' axis is broadcast to all of them.
  template <Lanes along, bool pairs>
  HWY_INLINE void add_products(const Multiply& task, const std::byte* a, const Index* a_rows, const std::byte* b) {
    const std::byte* row_starts[rows];
#pragma GCC unroll 16
    for (int row = 0; row < rows; ++row) {
      row_starts[row] = a + a_rows[row];
      asm("" : "+r"(row_starts[row]));  // or the compiler adds `a` again in every step
    }
    const Index b_step = task.b_step;
    const Index b_column = along == Lanes::groups ? task.column.b : along == Lanes::rows ? word_bytes : vector_bytes;
    const Index* step = task.steps;
    const Index* const end = step + task.step_count;
    do {
      Floats right[columns];
#pragma GCC unroll 4
      for (int column = 0; column < columns; ++column)
        right[column] = fetch<along != Lanes::rows>(b + column * b_column);
#pragma GCC unroll 16
      for (int row = 0; row < rows; ++row) {
        const Floats left = fetch<along != Lanes::columns>(row_starts[row] + *step);
#pragma GCC unroll 4
        for (int column = 0; column < columns; ++column) {
          Floats& sum = values_[row * columns + column];
          if constexpr (pairs) {
            sum = add_pair_products(right[column], left, sum);
          } else {
            sum = hn::MulAdd(right[column], left, sum);
          }
        }
      }
      b += b_step;
    } while (++step != end);
  }

  HWY_INLINE void finish(const Multiply& task, const TileEnd& end) {
    if (end.rows < rows || end.last_lanes < lanes || task.format == Format::f16) {
      Floats spilled[rows * columns];
#pragma GCC unroll 32
      for (int index = 0; index < rows * columns; ++index) spilled[index] = values_[index];
      return store_tile(task, end, spilled, columns);
    }
    if (const std::byte* addend = end.addend) {
#pragma GCC unroll 32
      for (int index = 0; index < rows * columns; ++index) {
        values_[index] += load<Format::word>(addend + index % columns * task.column.addend);
        if (index % columns == columns - 1) addend += task.addend_row;
      }
    }
    if (task.format == Format::word) {
      store_whole<Format::word>(end.out, end.out_rows, task.column.out);
    } else {
      store_whole<Format::bf16>(end.out, end.out_rows, task.column.out);
    }
  }

 private:
  template <bool has_lanes>
  static HWY_INLINE Floats fetch(const std::byte* from) {
    return has_lanes ? load<Format::word>(from) : broadcast_word(from);
  }

  template <Format format>
  HWY_INLINE void store_whole(std::byte* out, const Index* out_rows, Index column_stride) const {
#pragma GCC unroll 16
    for (int row = 0; row < rows; ++row) {
      std::byte* start = out + out_rows[row];
#pragma GCC unroll 4
      for (int column = 0; column < columns; ++column) {
        store<format>(values_[row * columns + column], start + column * column_stride);
      }
    }
  }

  Floats values_[rows * columns];
};

template <int rows, int columns, Lanes along, bool pairs>
void multiply(const Multiply& task) {
  for (Index row = 0; row < task.row_count; row += rows) {
    for (Index repeat = 0; repeat < task.repeats; ++repeat) {
      Sums<rows, columns> sums;
      sums.template add_products<along, pairs>(task, task.a + repeat * task.repeat.a, task.rows + row,
                                               task.b + repeat * task.repeat.b);
      const int last_lanes = along == Lanes::columns || repeat + 1 == task.repeats ? task.last_lanes : lanes;
      sums.finish(task,
                  {.addend = task.addend ? task.addend + row * task.addend_row + repeat * task.repeat.addend : nullptr,
                   .out = task.out + repeat * task.repeat.out,
                   .out_rows = task.out_rows + row,
                   .rows = static_cast<int>(std::min<Index>(rows, task.row_count - row)),
                   .lanes = along == Lanes::columns ? lanes : last_lanes,
                   .last_lanes = last_lanes});
    }
  }
}

template <int rows, int columns>
constexpr Tile tile() {
  const auto both = []<Lanes along> {
    return std::array{&multiply<rows, columns, along, false>, &multiply<rows, columns, along, multiplies_pairs>};
  };
  return {rows,
          columns,
          {both.template operator()<Lanes::columns>(), both.template operator()<Lanes::groups>(),
           both.template operator()<Lanes::rows>()}};
}

/// The sums, a row of B and one element of A must fit the registers. Nine rows suit 3x3 filters' gradients.
template <int registers>
constexpr auto tiles_for() {
  if constexpr (registers == 32) {
    return std::array{tile<6, 4>(), tile<9, 3>(), tile<12, 2>(), tile<12, 1>(), tile<9, 1>(), tile<4, 1>()};
  } else {
    return std::array{tile<4, 3>(), tile<6, 2>(), tile<9, 1>(), tile<4, 1>()};
  }
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
