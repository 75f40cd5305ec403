// Depthwise convolution on the vector units. Lanes run along the channels; a thread keeps a small block of pixels in
// registers, so that each input it loads meets many taps.
#pragma once

#include "families/depthwise/shape.cuh"
#include "tile/window/window.cuh"

namespace convolt::tile {

template <DepthwiseShape shape>
struct DepthwiseJob {
  using Values = Vector<float, shape.channels>;
  static constexpr DataType dtype = shape.window.input.dtype;
  static constexpr WindowAxis height = shape.window.height;
  static constexpr WindowAxis width = shape.window.width;

  int slot;  // of its first channel
  int image;
  int row;  // of its first position
  int column;

  CONVOLT_INLINE DepthwiseJob(int channel_lane, u32 index)
      : slot(channel_lane * shape.channels),
        image(index / (shape.jobs_across() * shape.jobs_down())),
        row(index / shape.jobs_across() % shape.jobs_down() * shape.rows),
        column(index % shape.jobs_across() * shape.columns) {}

  /// The first input that a slice of the filter reads.
  CONVOLT_INLINE const u8* inputs(const Window<shape.window>& window, int slice) const {
    const int first_row = shape.filter_rows == 1 ? height.offset(slice % shape.slices_in_plane()) : 0;
    return window.plane(slice / shape.slices_in_plane()) +
           shape.window.input.offset(image, row * height.stride + first_row, column * width.stride, slot);
  }

  static CONVOLT_INLINE Values input(const u8* inputs, int row, int column) {
    return load_widened<dtype, shape.channels>(inputs + shape.window.input.offset(0, row, column, 0));
  }

  /// Calls `meet(x, row, column, tap_row, tap_column)` for each position and each tap of a slice, loading x once.
  static CONVOLT_INLINE void for_each_product(const u8* inputs, auto&& meet) {
    CONVOLT_UNROLL
    for (int input_row = 0; input_row < shape.input_rows(); ++input_row) {
      Values x[shape.input_columns()];
      CONVOLT_UNROLL
      for (int column = 0; column < shape.input_columns(); ++column) x[column] = input(inputs, input_row, column);
      CONVOLT_UNROLL
      for (int tap_row = 0; tap_row < shape.filter_rows; ++tap_row) {
        const int row = height.reader(input_row, shape.filter_rows == 1 ? 0 : height.offset(tap_row), shape.rows);
        if (row < 0) continue;
        CONVOLT_UNROLL
        for (int tap_column = 0; tap_column < width.taps; ++tap_column) {
          CONVOLT_UNROLL
          for (int column = 0; column < shape.columns; ++column) {
            meet(x[column * width.stride + width.offset(tap_column)], row, column, tap_row, tap_column);
          }
        }
      }
    }
  }

  static CONVOLT_INLINE void add_product(Values& sum, const Values& a, const Values& b) {
    CONVOLT_UNROLL
    for (int channel = 0; channel < shape.channels; ++channel) sum[channel] = fma(a[channel], b[channel], sum[channel]);
  }
};

/// Forward and backward data.
template <DepthwiseShape shape>
struct DepthwiseForward {
  using Arguments = WindowArguments;
  using Job = DepthwiseJob<shape>;
  using Values = typename Job::Values;
  static constexpr WindowAxis height = Job::height;
  static constexpr WindowAxis width = Job::width;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    Window<shape.window> window(arguments);
    const auto stage_filter = [&] {
      window.read_filter([](const Place& at, auto weight) {
        store(weights((at.plane * height.taps + at.row) * width.taps + at.column, at.image), widen<Job::dtype>(weight));
      });
    };
    window.produce(stage_filter, [&](int depth_phase) {
      CONVOLT_NO_UNROLL
      for (u32 index = thread_index(); index < shape.channel_lanes() * shape.jobs(); index += shape.window.threads) {
        const Job job(index % shape.channel_lanes(), index / shape.channel_lanes());
        if (job.image < window.images() && job.row * height.phases < window.rows()) compute(window, job, depth_phase);
      }
    });
  }

 private:
  /// The filter in shared memory, as f32: (tap, channel).
  static CONVOLT_INLINE float* weights(int tap, int slot) {
    return reinterpret_cast<float*>(shared_memory() + shape.window.end()) + tap * shape.window.filter.outputs + slot;
  }

  static CONVOLT_INLINE void compute(const Window<shape.window>& window, const Job& job, int depth_phase) {
    constexpr int slice_taps = shape.filter_rows * width.taps;
    Values sums[shape.rows * height.phases][shape.columns * width.phases] = {};
    CONVOLT_NO_UNROLL
    for (int slice = 0; slice < shape.slices(); ++slice) {
      if (!window.reads(slice / shape.slices_in_plane(), depth_phase)) continue;
      Values w[slice_taps];
      CONVOLT_UNROLL
      for (int tap = 0; tap < slice_taps; ++tap) w[tap] = load<Values>(weights(slice * slice_taps + tap, job.slot));
      Job::for_each_product(
          job.inputs(window, slice), [&](const Values& x, int row, int column, int tap_row, int tap_column) {
            Values& sum =
                sums[row * height.phases + height.phase(tap_row)][column * width.phases + width.phase(tap_column)];
            Job::add_product(sum, x, w[tap_row * width.taps + tap_column]);
          });
    }
    CONVOLT_UNROLL
    for (int row = 0; row < shape.rows * height.phases; ++row) {
      CONVOLT_UNROLL
      for (int column = 0; column < shape.columns * width.phases; ++column) {
        window.put(job.image, job.row * height.phases + row, job.column * width.phases + column, job.slot,
                   sums[row][column]);
      }
    }
  }
};

/// A thread keeps the sums of one slice of the filter for its channels, over all of its block's tiles.
template <DepthwiseShape shape>
struct DepthwiseWeightGradient {
  using Arguments = WindowArguments;
  using Job = DepthwiseJob<shape>;
  using Values = typename Job::Values;
  static constexpr WindowAxis height = Job::height;
  static constexpr WindowAxis width = Job::width;
  using Sums = Values[shape.filter_rows][width.taps];

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const u32 thread = thread_index();
    const int channel_lane = thread % shape.channel_lanes();
    const int job_lane = thread / shape.channel_lanes() % shape.job_lanes();
    const int slice = thread / (shape.channel_lanes() * shape.job_lanes());
    const bool active = slice < shape.slices();

    Sums sums = {};
    Window<shape.window> window(arguments);
    window.consume([&](const u8* dy_box) {
      if (!active || !window.reads(slice / shape.slices_in_plane())) return;
      CONVOLT_NO_UNROLL
      for (int index = job_lane; index < shape.jobs(); index += shape.job_lanes()) {
        const Job job(channel_lane, index);
        if (job.image >= window.images()) break;
        const u8* dy = dy_box + shape.window.output.offset(job.image, job.row, job.column, job.slot);
        const int rows = min(shape.rows, window.rows() - job.row);
        const int columns = min(shape.columns, window.columns() - job.column);
        if (rows == shape.rows && columns == shape.columns) {
          add_whole(sums, job.inputs(window, slice), dy);
        } else {
          add_ragged(sums, job.inputs(window, slice), dy, rows, columns);
        }
      }
    });

    if (active) {
      constexpr int slice_taps = shape.filter_rows * width.taps;
      float* mine = window.lane_sums(job_lane) + (channel_lane * shape.channels * shape.slices() + slice) * slice_taps;
      CONVOLT_UNROLL
      for (int tap = 0; tap < slice_taps; ++tap) {
        CONVOLT_UNROLL
        for (int channel = 0; channel < shape.channels; ++channel) {
          store(mine + channel * shape.window.filter.taps() + tap, sums[tap / width.taps][tap % width.taps][channel]);
        }
      }
    }
    window.store_partial_sums(shape.job_lanes());
  }

 private:
  static CONVOLT_INLINE Values gradient(const u8* dy, int row, int column) {
    return load_widened<Job::dtype, shape.channels>(dy + shape.window.output.offset(0, row, column, 0));
  }

  static CONVOLT_INLINE void add_whole(Sums& sums, const u8* inputs, const u8* dy) {
    Values gradients[shape.rows * shape.columns];
    CONVOLT_UNROLL
    for (int index = 0; index < shape.rows * shape.columns; ++index) {
      gradients[index] = gradient(dy, index / shape.columns, index % shape.columns);
    }
    Job::for_each_product(inputs, [&](const Values& x, int row, int column, int tap_row, int tap_column) {
      Job::add_product(sums[tap_row][tap_column], x, gradients[row * shape.columns + column]);
    });
  }

  /// Leaves out the positions past the edge: their dy is zero, but their x may be an infinity.
  static CONVOLT_INLINE void add_ragged(Sums& sums, const u8* inputs, const u8* dy, int rows, int columns) {
    CONVOLT_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      CONVOLT_NO_UNROLL
      for (int column = 0; column < columns; ++column) {
        const Values g = gradient(dy, row, column);
        CONVOLT_UNROLL
        for (int tap = 0; tap < shape.filter_rows * width.taps; ++tap) {
          const Values x = Job::input(inputs, row * height.stride + height.offset(tap / width.taps),
                                      column * width.stride + width.offset(tap % width.taps));
          Job::add_product(sums[tap / width.taps][tap % width.taps], x, g);
        }
      }
    }
  }
};

}  // namespace convolt::tile
