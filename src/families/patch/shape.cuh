// The compile-time shape of a patch kernel.
#pragma once

#include "tile/window/window_shape.cuh"

namespace convolt::tile {

/// Each segment of the boxes is one merged group: a dense product whose filter is block-diagonal.
///
/// A tile's columns, of all its images, are numbered together and cut into strips of one atom each. Strips of
/// neighbouring rows lie one above the other, so a fragment of input serves every row of the filter.
///
/// A row of the filter is flattened into a "line": all the channels of one tap, then of the next.
struct PatchShape {
  WindowShape window;
  int merged_groups;
  int group_inputs;   // slots of the input box that each group has
  int group_outputs;  // and of the output box
  int packed_phases;  // the stride phases of a plane count as output channels, and each offset as a tap
  int outputs_width;  // columns of a segment's product
  int atom_outputs;   // the atom's n
  int rows;           // of a wave's job
  int atoms_m;        // of a wave: strips; for a weight gradient, pieces of a line
  int atoms_n;        // of a wave: output channels
  int ragged_rows;    // weight gradient: a job may hang over the last row

  constexpr int waves(int wave_size) const { return window.threads / wave_size; }
  constexpr int strip() const { return window.weight_gradient ? 2 * window.input.pack() : 16; }
  constexpr int columns() const { return window.input.images * window.width.positions; }
  constexpr int strips() const { return ceil_div(columns(), strip()); }
  constexpr int jobs_down() const { return window.height.positions / rows; }
  constexpr int wave_outputs() const { return atoms_n * atom_outputs; }
  constexpr int output_slices() const { return outputs_width / wave_outputs(); }

  // Forward and backward data. The filter is in shared memory as (segment, tap, pack of C, K, C within the pack), which
  // fragments can be loaded from either way round without bank conflicts. A tap of zeros follows the last.
  constexpr WindowAxis as_multiplied(const WindowAxis& axis) const {
    return packed_phases ? WindowAxis{axis.reach(), 1, 1, 1, 0, false, axis.positions, axis.interleave} : axis;
  }
  constexpr WindowAxis height() const { return as_multiplied(window.height); }
  constexpr WindowAxis width() const { return as_multiplied(window.width); }
  constexpr int jobs_across() const { return ceil_div(strips(), atoms_m); }
  constexpr int jobs() const { return window.input.segments * output_slices() * jobs_across() * jobs_down(); }
  constexpr int taps() const { return window.depth.taps * height().taps * width().taps; }
  constexpr int tap_bytes() const { return window.input.segment_width * outputs_width * window.input.element(); }
  constexpr int filter_bytes() const { return (window.input.segments * taps() + 1) * tap_bytes(); }
  constexpr int filter_offset(int k, int c) const {
    const int k_width = window.width.backward ? window.input.segment_width : outputs_width;
    return (c / window.input.pack() * k_width + k) * 16 + c % window.input.pack() * window.input.element();
  }

  // Weight gradient. A task is what one wave holds sums for; the waves of one task share out its pixels.
  constexpr int line() const { return window.width.taps * window.input.segment_width; }
  constexpr int line_slices() const { return ceil_div(line(), 16 * atoms_m); }
  constexpr int tasks() const { return window.input.segments * window.depth.taps * line_slices() * output_slices(); }

  constexpr int shared_bytes(int wave_size) const {
    if (!window.weight_gradient) return window.end() + filter_bytes();
    return max(window.end(), window.raw_inputs_at() + waves(wave_size) / tasks() * 4 * window.filter.count());
  }
};

}  // namespace convolt::tile
