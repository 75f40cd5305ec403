// A GEMM's index space as kernels walk it: where an index lies in each operand, and which tile a block takes next.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile::gemm {

constexpr int max_axes = 19;
constexpr int max_k_axes = 5;
constexpr int max_coordinates = 5;
constexpr int max_trims = 6;

constexpr int operand_a = 0;
constexpr int operand_b = 1;
constexpr int operand_e = 2;

/// The length of one digit of a mixed-radix number. `Index` is int, or i64 where 32 bits could overflow.
struct Radix {
  i64 length;
  u32 multiplier;
  int shift;

  static constexpr i64 narrow_limit = 0x7fffffff;

  static constexpr Radix of(i64 length) {
    const Divider divider = Divider::by(min(max<i64>(length, 1), narrow_limit));
    return {length, divider.multiplier, divider.shift};
  }

  template <class Index>
  constexpr Index quotient(Index value) const {
    if (sizeof(Index) == 8 && (value | length) > narrow_limit) return static_cast<Index>(value / max<i64>(length, 1));
    return Divider{0, multiplier, shift}.quotient(static_cast<int>(value));
  }
  template <class Index>
  constexpr Index quotient_up(Index value) const {
    return value <= 0 ? 0 : quotient<Index>(value - 1) + 1;
  }
  template <class Index>
  constexpr Index take_digit(Index& value) const {
    const Index rest = quotient(value);
    const Index digit = value - rest * static_cast<Index>(length);
    value = rest;
    return digit;
  }
};

/// One digit of an index, and what a step along it adds to the offset and the coordinates of A, B and E.
struct Axis {
  Radix radix;
  i64 strides[3];
  int steps[3][max_coordinates];
};

/// An element of an operand. Its coordinates are what padding is judged by, or what the copy engine is given.
template <class Index>
struct Place {
  i64 offset;
  Index at[max_coordinates];

  constexpr void move(const Axis& axis, int operand, Index count) {
    offset += axis.strides[operand] * count;
    CONVOLT_UNROLL
    for (int index = 0; index < max_coordinates; ++index) at[index] += axis.steps[operand][index] * count;
  }

  /// `at[wanted]`, without indexing registers.
  constexpr Index coordinate(int wanted) const {
    Index found = 0;
    CONVOLT_UNROLL
    for (int index = 0; index < max_coordinates; ++index) found = index == wanted ? at[index] : found;
    return found;
  }
};

/// The axes of the batch, of the rows or of the columns, fastest first.
struct Digits {
  int first;
  int end;
  i64 extent;
};

/// Keeps the digits `d` of one k axis with `low <= sign * coordinate + step * d <= high`, where the coordinate is that
/// of a tile's first element. All others would read only padding. With no such axis, it keeps all or nothing.
struct Trim {
  u8 operand;
  u8 coordinate;
  signed char axis;
  signed char sign;
  i64 low;
  i64 high;
  Radix step;
};

/// The order of tiles. Neighbours share data: a band of columns and the batch entries that interleave in memory change
/// fastest, so that what one wave of blocks reads stays in the L2 cache.
struct Order {
  Radix band;
  Radix near_batch;
  Radix rows;
  Radix bands;
  Radix far_batch;
  Radix splits;
  i64 count;  // of tiles times splits
  int tile_m;
  int tile_n;
};

/// One split of one tile.
template <class Index>
struct Work {
  Index batch;
  Index first[2];  // row and column
  Index split;
};

/// The digits of each k axis that a tile needs.
template <class Index>
struct Reduction {
  Index first[max_k_axes];
  Index count[max_k_axes];
};

template <class Index>
struct Range {
  Index begin;
  Index end;
};

struct Space {
  Order order;
  Digits batch;
  Digits sides[2];  // rows, which A has, and columns, which B has
  int k_axes;
  int trim_count;
  Place<i64> origins[3];
  i64 limits[3][max_coordinates];
  Axis axes[max_axes];  // k has the first `max_k_axes`, where those that it does not need have length 1
  Trim trims[max_trims];

  template <class Index>
  constexpr Work<Index> work(Index id) const {
    const Index in_band = order.band.take_digit(id);
    const Index near = order.near_batch.take_digit(id);
    const Index row = order.rows.take_digit(id);
    const Index column = order.bands.take_digit(id) * static_cast<Index>(order.band.length) + in_band;
    const Index far = order.far_batch.take_digit(id);
    return {far * static_cast<Index>(order.near_batch.length) + near, {row * order.tile_m, column * order.tile_n}, id};
  }

  /// Calls `visit(axis, digit)` for each digit of an index.
  template <class Index>
  constexpr void walk(const Digits& digits, Index index, auto&& visit) const {
    CONVOLT_NO_UNROLL
    for (int axis = digits.first; axis < digits.end; ++axis) visit(axis, axes[axis].radix.take_digit(index));
  }

  template <class Index>
  constexpr void advance(Place<Index>& place, int operand, const Digits& digits, Index index) const {
    walk(digits, index, [&](int axis, Index digit) { place.move(axes[axis], operand, digit); });
  }

  /// The start of an operand's matrix.
  template <class Index>
  constexpr Place<Index> matrix(int operand, Index batch_index) const {
    Place<Index> place{origins[operand].offset};
    CONVOLT_UNROLL
    for (int index = 0; index < max_coordinates; ++index)
      place.at[index] = static_cast<Index>(origins[operand].at[index]);
    advance(place, operand, batch, batch_index);
    return place;
  }

  /// The start of a line of A or B.
  template <class Index>
  constexpr Place<Index> line(int operand, Index batch_index, Index index) const {
    Place<Index> place = matrix(operand, batch_index);
    advance(place, operand, sides[operand], index);
    return place;
  }

  template <class Index>
  constexpr Reduction<Index> reduction(const Work<Index>& work) const {
    Index first[max_k_axes]{};
    Index end[max_k_axes];
    CONVOLT_UNROLL
    for (int axis = 0; axis < max_k_axes; ++axis) end[axis] = static_cast<Index>(axes[axis].radix.length);
    Place<Index> corner{};
    CONVOLT_NO_UNROLL
    for (int index = 0; index < trim_count; ++index) {
      const Trim& trim = trims[index];
      if (index == 0 || trim.operand != trims[index - 1].operand) {
        corner = line(trim.operand, work.batch, trim.operand == operand_a ? work.first[0] : work.first[1]);
      }
      const Index value = trim.sign * corner.coordinate(trim.coordinate);
      const Index from = trim.step.quotient_up(static_cast<Index>(trim.low) - value);
      const Index to = trim.step.quotient_up(static_cast<Index>(trim.high) + 1 - value);
      if (trim.axis < 0 && (from > 0 || to == 0)) end[max_k_axes - 1] = 0;
      CONVOLT_UNROLL
      for (int axis = 0; axis < max_k_axes; ++axis) {
        first[axis] = max<Index>(first[axis], axis == trim.axis ? from : 0);
        end[axis] = min(end[axis], axis == trim.axis ? to : end[axis]);
      }
    }
    Reduction<Index> kept;
    CONVOLT_UNROLL
    for (int axis = 0; axis < max_k_axes; ++axis) {
      kept.first[axis] = first[axis];
      kept.count[axis] = max<Index>(end[axis] - first[axis], 0);
    }
    return kept;
  }

  /// A split's part of a tile's steps.
  template <class Index>
  constexpr Range<Index> share(const Work<Index>& work, Index steps) const {
    const Index each = order.splits.quotient_up(steps);
    return {min(work.split * each, steps), min((work.split + 1) * each, steps)};
  }
};

/// Follows the chains of general operands; the host generates a type like this one when there are any.
struct NoChains {
  /// Turns an offset of the space into one in memory. False in padding.
  template <int operand>
  static constexpr bool follow(i64& /*offset*/) {
    return true;
  }
};

}  // namespace convolt::tile::gemm
