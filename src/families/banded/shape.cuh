// The compile-time shape of a banded kernel.
#pragma once

#include "tile/window/window_shape.cuh"

namespace convolt::tile {

/// Along the width, one channel's convolution is a product with a banded matrix: a "span" of outputs is the band of
/// inputs that it reads, times the filter's row repeated along a diagonal. The boxes are planar.
///
/// A tile's spans are taken `rows` at a time, one above the other; such a stack is a "line" of the product, and 16
/// lines make a strip.
struct BandedShape {
  WindowShape window;
  int span;  // positions; the atom's n
  int rows;
  int held_tasks;  // weight gradient: how many tasks a wave holds sums for

  constexpr int channels() const { return window.input.width(); }
  constexpr int spans_across() const { return window.width.positions / span; }
  constexpr int stacks_down() const { return window.height.positions / rows; }
  constexpr int lines() const { return window.input.images * stacks_down() * spans_across(); }
  constexpr int strips() const { return ceil_div(lines(), 16); }
  /// Pieces of 16 inputs in a band.
  constexpr int steps() const { return ceil_div(window.input.lead + window.width.extent(span), 16); }

  /// Where a line starts in the input's box and in the output's.
  struct Line {
    int image;
    int row;
    int column;
  };
  constexpr Line line(u32 index) const {
    return {static_cast<int>(index / (spans_across() * stacks_down())),
            static_cast<int>(index / spans_across() % stacks_down() * rows),
            static_cast<int>(index % spans_across() * span)};
  }
  constexpr int input_offset(const Line& at, int channel) const {
    return window.input.offset(at.image, at.row * window.height.stride, at.column * window.width.stride, channel);
  }

  // Forward and backward data. The matrix is constant along its diagonals, so a row of the filter is kept as a table
  // with an entry for each diagonal: its weight, and that of the next input. Both ends of the table are zeros.
  constexpr int diagonal(int input, int output) const {
    return (input - window.input.lead + 2) * window.width.phases - output * window.width.stride;
  }
  constexpr int diagonal_of_tap(int tap) const {
    return (window.width.offset(tap) + 2) * window.width.phases - window.width.phase(tap);
  }
  constexpr int table_words() const { return (window.width.reach() + 1) * window.width.phases + 2; }
  constexpr int filter_rows() const { return window.depth.taps * window.height.taps; }
  constexpr int filter_words() const { return channels() * filter_rows() * table_words(); }

  // Weight gradient. A task is one step of the band, for one channel and one plane of the filter.
  static constexpr int scratch_rows = 4;  // of the filter, whose diagonals a wave adds at a time
  constexpr int tasks() const { return channels() * window.depth.taps * steps(); }
  constexpr int scratch_floats() const { return scratch_rows * 16 * (span + 1); }

  constexpr int shared_bytes(int wave_size) const {
    if (!window.weight_gradient) return window.end() + 4 * filter_words();
    return max(window.end(), window.raw_inputs_at() + window.threads / wave_size * 4 * scratch_floats());
  }
};

}  // namespace convolt::tile
