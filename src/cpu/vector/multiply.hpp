// The micro-kernel of convolutions and contractions: a tile of sums in registers, fed through tables of offsets.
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

template <int lines, int length, int columns, Mode mode, Factors factors>
class Sums {
 public:
  /// Does one tile, of at most `left` rows.
  static HWY_INLINE void multiply(const Multiply& task, const Row* rows, Index left, Index repeat) {
    const std::byte* b = in_register(task.b + repeat * task.repeat.b);
    Sums sums(task, task.a + repeat * task.repeat.a, rows);
    sums.add_steps<1>(task, b);
    if constexpr (length > 1) {
      sums.add_steps<2>(task, b);
      sums.add_steps<3>(task, b);
      sums.add_steps<most_taps>(task, b);
    }
    const int last_lanes = mode == Mode::columns || repeat + 1 == task.repeats ? task.last_lanes : lanes;
    sums.finish(task, {.addend = task.addend ? task.addend + repeat * task.repeat.addend : nullptr,
                       .out = task.out + repeat * task.repeat.out,
                       .rows = rows,
                       .lines = static_cast<int>(std::min<Index>(lines, left)),
                       .lanes = mode == Mode::columns && length == 1 ? lanes : last_lanes,
                       .last_lanes = last_lanes});
  }

 private:
  static constexpr Format format_of_a = factors == Factors::bf16  ? Format::bf16
                                        : factors == Factors::f16 ? Format::f16
                                                                  : Format::word;
  /// The two columns are neighbouring repeats, each with its own half of a cache line of A.
  static constexpr bool twinned = factors == Factors::bf16 && columns == 2;
  static constexpr bool columns_adjoin = mode == Mode::columns || twinned;
  static_assert(length == 1 || columns == 1 || twinned);

  HWY_INLINE Sums(const Multiply& task, const std::byte* a, const Row* rows)
      : rows_(rows), address_mask_(mode == Mode::merged ? ~task.pick_mask : -1) {
    each_place([&](int line, int place) {
      unrolled<columns>([&](int column) { values_[line][place][column] = hn::Zero(floats); });
    });
    unrolled<lines>([&](int line) { starts_[line] = in_register(a + (rows[line].a & address_mask_)); });
  }

  static HWY_INLINE void each_place(auto&& act) {
    unrolled<lines * length>([&](int index) { act(index / length, index % length); });
  }

  template <int taps>
  HWY_INLINE void add_steps(const Multiply& task, const std::byte* b) {
    for (const Step* step = task.steps[taps - 1]; step != task.steps[taps];) {
      task.lookahead->advance(task.prefetches);
      const Step* const pause = step + std::min(task.steps[taps] - step, task.stint);
      do {
        add_step<taps>(task, *step, in_register(b + step->b));
      } while (++step != pause);
    }
  }

  /// An operand without the lanes' axis is broadcast to all of them.
  template <bool has_lanes, Format format = Format::word>
  static HWY_INLINE Floats fetch(const std::byte* from) {
    return has_lanes ? load<format>(from) : broadcast_word(from);
  }

  /// Along a line, one element of A meets each tap, for a different row.
  template <int taps>
  HWY_INLINE void add_step(const Multiply& task, const Step& step, const std::byte* b) {
    const Index b_column = columns_adjoin ? vector_bytes : mode == Mode::rows ? word_bytes : task.column.b;
    Floats right[taps][columns];
    unrolled<taps * columns>([&](int index) {
      const int tap = index / columns;
      const int column = index % columns;
      right[tap][column] = fetch<mode != Mode::rows>(b + tap * task.slide.b + column * b_column);
    });
    unrolled<lines>([&](int line) {
      if constexpr (lines > 8) starts_[line] = in_register(starts_[line]);
      const std::byte* from = starts_[line] + (step.a & address_mask_);
      const std::int32_t* picks = task.picks + ((rows_[line].a | step.a) & task.pick_mask) * (lanes / word_bytes);
      unrolled<length + taps - 1>([&](int place) {
        Floats left;
        unrolled<columns>([&](int column) {
          if (column == 0 || twinned) {
            left = fetch<mode != Mode::columns, format_of_a>(from + column * vector_bytes / 2);
            if constexpr (mode == Mode::merged) left = hn::TableLookupLanes(left, hn::SetTableIndices(floats, picks));
            if constexpr (taps * columns > 1) left = loaded_once(left);
          }
          unrolled<taps>([&](int tap) {
            if (place >= tap && place - tap < length) add(values_[line][place - tap][column], left, right[tap][column]);
          });
        });
        if constexpr (length > 1) from = in_register(from + task.slide.a);
      });
    });
  }

  static HWY_INLINE void add(Floats& sum, Floats left, Floats right) {
    if constexpr (factors == Factors::pairs) {
      sum = add_pair_products(right, left, sum);
    } else {
      sum = hn::MulAdd(right, left, sum);
    }
  }

  HWY_INLINE void finish(const Multiply& task, const TileEnd& end) {
    if (!twinned && ((!has_masks && end.last_lanes < lanes) || task.format == Format::f16)) {
      Floats spilled[lines * length * columns];
      each_place([&](int line, int place) {
        unrolled<columns>(
            [&](int column) { spilled[(line * length + place) * columns + column] = values_[line][place][column]; });
      });
      return store_tile(task, end, spilled, length * columns, length > 1 ? task.slide : task.column);
    }
    const Multiply::Strides across = twinned ? task.repeat : task.column;
    if (end.addend != nullptr) {
      each_place([&](int line, int place) {
        const std::byte* from = end.addend + (end.rows[line].sum & task.addend_mask) + place * task.slide.addend;
        unrolled<columns>(
            [&](int column) { values_[line][place][column] += load<Format::word>(from + column * across.addend); });
      });
    }
    const auto used = [&](int column) {
      return !has_masks || twinned || (columns_adjoin && column + 1 < columns) ? lanes : end.last_lanes;
    };
    if (task.streams) {
      each_vector(task, end, across.out,
                  [](const Floats* sums, int column, std::byte* to) { stream(sums[column], to); });
    } else if (task.format == Format::word) {
      each_vector(task, end, across.out, [&](const Floats* sums, int column, std::byte* to) {
        store<Format::word>(sums[column], to, used(column));
      });
    } else {
      each_vector(task, end, across.out, [&](const Floats* sums, int column, std::byte* to) {
        if (!columns_adjoin || column == columns / 2 * 2) {
          store<Format::bf16>(sums[column], to, used(column));
        } else if (column % 2 == 0) {
          store_two_bf16(sums[column], sums[column + 1], to, used(column + 1));
        }
      });
    }
  }

  /// Calls `put(a row's sums, column, address)`.
  HWY_INLINE void each_vector(const Multiply& task, const TileEnd& end, Index column_bytes, auto&& put) const {
    const Index place_bytes = task.slide.out;
    Index Row::* const out_row = task.out_row;
    unrolled<lines>([&](int line) {
      if (line > 0 && line >= end.lines) return;
      std::byte* to = end.out + end.rows[line].*out_row;
      unrolled<length>([&](int place) {
        unrolled<columns>([&](int column) { put(values_[line][place], column, to + column * column_bytes); });
        to = length > 1 ? in_register(to + place_bytes) : to;
      });
    });
  }

  Floats values_[lines][length][columns];
  const std::byte* starts_[lines];
  const Row* rows_;
  Index address_mask_;
};

template <int lines, int length, int columns, Mode mode, Factors factors>
[[gnu::flatten]] void multiply(const Multiply& task, Index first_repeat, Index end_repeat) {
  for (const Row *row = task.rows.data(), *end = row + task.rows.size(); row < end; row += lines) {
    Index repeat = first_repeat;
    // Half as many rows, of two vectors each, read and write whole cache lines of bf16.
    if constexpr (factors == Factors::bf16 && lines % 2 == 0 && vector_bytes == cache_line) {
      for (const Row* half = row; half < std::min(row + lines, end); half += lines / 2) {
        for (repeat = first_repeat; repeat + 1 < end_repeat; repeat += 2)
          Sums<lines / 2, length, 2, mode, factors>::multiply(task, half, end - half, repeat);
      }
    }
    for (; repeat < end_repeat; ++repeat)
      Sums<lines, length, columns, mode, factors>::multiply(task, row, end - row, repeat);
  }
}

template <int lines, int length, int columns, Mode mode>
constexpr auto variants() {
  std::array<Tile::Function, 4> all{};
  const auto add = [&]<Factors factors> {
    all[static_cast<int>(factors)] = multiply<lines, length, columns, mode, factors>;
  };
  add.template operator()<Factors::floats>();
  if constexpr (multiplies_pairs) add.template operator()<Factors::pairs>();
  if constexpr (mode == Mode::groups && columns == 1) {
    add.template operator()<Factors::bf16>();
    add.template operator()<Factors::f16>();
  }
  return all;
}

template <int lines, int length, int columns>
constexpr Tile tile() {
  return {lines,
          length,
          columns,
          {variants<lines, length, columns, Mode::columns>(), variants<lines, length, columns, Mode::groups>(),
           variants<lines, length, columns, Mode::rows>(),
           variants<lines, length, columns, columns == 1 ? Mode::merged : Mode::columns>()}};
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
    // Two vectors are a cache line of B on AVX2. Three straddle lines, and are up to a third slower.
    return std::array{tile<6, 1, 2>(), tile<4, 1, 3>(), tile<9, 1, 1>(), tile<4, 1, 1>(),
                      tile<1, 8, 1>(), tile<1, 7, 1>(), tile<2, 5, 1>(), tile<3, 3, 1>()};
  }
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
