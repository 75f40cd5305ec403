// The compile-time shape of a depthwise kernel.
#pragma once

#include "tile/window/window_shape.cuh"

namespace convolt::tile {

/// A thread's job is `rows` by `columns` positions of `channels` neighbouring channels.
struct DepthwiseShape {
  WindowShape window;
  int channels;
  int rows;
  int columns;
  int filter_rows;  // a slice of the filter, which is unrolled: all the rows of one plane, or one

  constexpr int channel_lanes() const { return window.input.width() / channels; }
  constexpr int jobs_across() const { return window.width.positions / columns; }
  constexpr int jobs_down() const { return window.height.positions / rows; }
  /// In a tile, for each channel lane.
  constexpr int jobs() const { return window.input.images * jobs_down() * jobs_across(); }

  constexpr int slices_in_plane() const { return window.height.taps / filter_rows; }
  constexpr int slices() const { return window.depth.taps * slices_in_plane(); }
  constexpr int input_rows() const {
    return filter_rows == 1 ? (rows - 1) * window.height.stride + 1 : window.height.extent(rows);
  }
  constexpr int input_columns() const { return window.width.extent(columns); }

  /// Weight gradient: threads that hold sums for the same taps and channels.
  constexpr int job_lanes() const { return window.threads / (channel_lanes() * slices()); }

  constexpr int shared_bytes() const {
    const int filter_bytes = 4 * window.filter.count();
    return window.weight_gradient ? max(window.end(), window.raw_inputs_at() + job_lanes() * filter_bytes)
                                  : window.end() + filter_bytes;
  }
};

}  // namespace convolt::tile
