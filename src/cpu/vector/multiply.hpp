// The micro-kernel of every convolution and contraction: a tile of sums in registers, fed through tables of offsets.
#pragma once

#include "cpu/vector/lanes.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// Where one tile's sums go.
struct TileEnd {
  const std::byte* addend;
  std::byte* out;
  const Row* rows;
  int lines;
  int lanes;       // of each column but the last
  int last_lanes;  // of the last column
};

/// The way out for f16, and for partial vectors where there are no masks; shared by all shapes.
[[gnu::noinline]] inline void store_tile(const Multiply& task, const TileEnd& end, const Floats* sums, int width,
                                         const Multiply::Strides& across) {
  with_format(task.format, [&]<Format format> {
    for (const Row& row : std::span(end.rows, end.lines)) {
      for (int index = 0; index < width; ++index) {
        Floats sum = *sums++;
        if (end.addend) sum += load<Format::word>(end.addend + (row.sum & task.addend_mask) + index * across.addend);
        store<format>(sum, end.out + row.*task.out_row + index * across.out,
                      index + 1 < width ? end.lanes : end.last_lanes);
      }
    }
  });
}

template <int lines, int length, int columns, Mode mode, bool pairs>
class Sums {
 public:
  HWY_INLINE Sums(const Multiply& task, const std::byte* a, const Row* rows)
      : rows_(rows), address_mask_(mode == Mode::merged ? ~task.pick_mask : -1) {
#pragma GCC unroll 32
    for (Floats& value : values_) value = hn::Zero(floats);
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) starts_[line] = in_register(a + (rows[line].a & address_mask_));
  }

  template <int taps>
  HWY_INLINE void add_steps(const Multiply& task, const std::byte* b) {
    for (const Step* step = task.steps[taps - 1]; step != task.steps[taps];) {
      task.lookahead->advance(task.prefetches);
      const Step* const pause = step + std::min(task.steps[taps] - step, stint(length));
      do {
        add_step<taps>(task, *step, in_register(b + step->b));
      } while (++step != pause);
    }
  }

  HWY_INLINE void finish(const Multiply& task, const TileEnd& end) {
    const Multiply::Strides& across = length > 1 ? task.slide : task.column;
    if ((!has_masks && end.last_lanes < lanes) || task.format == Format::f16) {
      Floats spilled[lines * width];
#pragma GCC unroll 32
      for (int index = 0; index < lines * width; ++index) spilled[index] = values_[index];
      return store_tile(task, end, spilled, width, across);
    }
    if (end.addend != nullptr) {
#pragma GCC unroll 32
      for (int index = 0; index < lines * width; ++index) {
        const Index row = end.rows[index / width].sum & task.addend_mask;
        values_[index] += load<Format::word>(end.addend + row + index % width * across.addend);
      }
    }
    if (task.format == Format::word) {
      store_lines<Format::word>(end, task.out_row, across.out);
    } else {
      store_lines<Format::bf16>(end, task.out_row, across.out);
    }
  }

 private:
  static_assert(length == 1 || columns == 1);
  static constexpr int width = length * columns;

  /// An operand without the lanes' axis is broadcast to all of them.
  template <bool has_lanes>
  static HWY_INLINE Floats fetch(const std::byte* from) {
    return has_lanes ? load<Format::word>(from) : broadcast_word(from);
  }

  /// Along a line, one element of A meets each tap, for a different row.
  template <int taps>
  HWY_INLINE void add_step(const Multiply& task, const Step& step, const std::byte* b) {
    const Index b_column = mode == Mode::groups ? task.column.b : mode == Mode::rows ? word_bytes : vector_bytes;
    Floats right[taps * columns];
#pragma GCC unroll 4
    for (int index = 0; index < taps * columns; ++index) {
      right[index] = fetch<mode != Mode::rows>(b + index * (columns > 1 ? b_column : task.slide.b));
    }
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) {
      if constexpr (lines > 8) starts_[line] = in_register(starts_[line]);
      const std::byte* from = starts_[line] + (step.a & address_mask_);
      const std::int32_t* picks = task.picks + ((rows_[line].a | step.a) & task.pick_mask) * (lanes / word_bytes);
#pragma GCC unroll 16
      for (int place = 0; place < length + taps - 1; ++place) {
        Floats left = fetch<mode != Mode::columns>(from);
        if constexpr (mode == Mode::merged) left = hn::TableLookupLanes(left, hn::SetTableIndices(floats, picks));
        if constexpr (taps * columns > 1) left = loaded_once(left);
#pragma GCC unroll 4
        for (int index = 0; index < taps * columns; ++index) {
          const int row = place - index / columns;
          if (row >= 0 && row < length) add(values_[line * width + row + index % columns], left, right[index]);
        }
        if constexpr (length > 1) from = in_register(from + task.slide.a);
      }
    }
  }

  static HWY_INLINE void add(Floats& sum, Floats left, Floats right) {
    if constexpr (pairs) {
      sum = add_pair_products(right, left, sum);
    } else {
      sum = hn::MulAdd(right, left, sum);
    }
  }

  template <Format format>
  HWY_INLINE void store_lines(const TileEnd& end, Index Row::* out_row, Index stride) const {
#pragma GCC unroll 16
    for (int line = 0; line < lines; ++line) {
      if (line == end.lines) return;
      std::byte* to = end.out + end.rows[line].*out_row;
#pragma GCC unroll 8
      for (int index = 0; index < width; ++index, to += stride) {
        const bool whole = !has_masks || (mode == Mode::columns && index + 1 < columns);
        store<format>(values_[line * width + index], to, whole ? lanes : end.last_lanes);
      }
    }
  }

  Floats values_[lines * width];
  const std::byte* starts_[lines];
  const Row* rows_;
  Index address_mask_;
};

template <int lines, int length, int columns, Mode mode, bool pairs>
void multiply(const Multiply& task) {
  for (Index repeat = 0; repeat < task.repeats; ++repeat) {
    const int last_lanes = mode == Mode::columns || repeat + 1 == task.repeats ? task.last_lanes : lanes;
    const std::byte* a = task.a + repeat * task.repeat.a;
    const std::byte* b = in_register(task.b + repeat * task.repeat.b);
    const std::byte* addend = task.addend ? task.addend + repeat * task.repeat.addend : nullptr;
    std::byte* out = task.out + repeat * task.repeat.out;
    for (const Row *row = task.rows.data(), *end = row + task.rows.size(); row < end; row += lines) {
      Sums<lines, length, columns, mode, pairs> sums(task, a, row);
      sums.template add_steps<1>(task, b);
      if constexpr (length > 1) {
        sums.template add_steps<2>(task, b);
        sums.template add_steps<3>(task, b);
        sums.template add_steps<most_taps>(task, b);
      }
      sums.finish(task, {.addend = addend,
                         .out = out,
                         .rows = row,
                         .lines = static_cast<int>(std::min<Index>(lines, end - row)),
                         .lanes = mode == Mode::columns && length == 1 ? lanes : last_lanes,
                         .last_lanes = last_lanes});
    }
  }
}

template <int lines, int length, int columns>
constexpr Tile tile() {
  const auto both = []<Mode mode> {
    return std::array{&multiply<lines, length, columns, mode, false>,
                      &multiply<lines, length, columns, mode, multiplies_pairs>};
  };
  return {lines,
          length,
          columns,
          {both.template operator()<Mode::columns>(), both.template operator()<Mode::groups>(),
           both.template operator()<Mode::rows>(),
           both.template operator()<columns == 1 ? Mode::merged : Mode::columns>()}};
}

/// The sums, a step of B and one element of A must fit the registers. Each width has a short tile for the rows that
/// are left over. Lengths of 7 and 8 suit images; 3 and 5 suit the gradients of filters.
template <int registers>
constexpr auto tiles_for() {
  if constexpr (registers == 32) {
    return std::array{tile<6, 1, 4>(),  tile<4, 1, 4>(), tile<8, 1, 3>(),  tile<4, 1, 3>(),
                      tile<12, 1, 2>(), tile<4, 1, 2>(), tile<12, 1, 1>(), tile<4, 1, 1>(),
                      tile<2, 8, 1>(),  tile<2, 7, 1>(), tile<3, 5, 1>(),  tile<3, 3, 1>()};
  } else {
    return std::array{tile<4, 1, 3>(), tile<6, 1, 2>(), tile<9, 1, 1>(),
                      tile<4, 1, 1>(), tile<1, 7, 1>(), tile<3, 3, 1>()};
  }
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
