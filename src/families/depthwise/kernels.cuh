// Depthwise convolution on the vector units. Lanes run along the channels in either layout; a thread keeps a small
// block of pixels in registers, so that each input it loads meets many taps.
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

  /// A job's rows begin at whole packs of a planar box.
  template <BoxShape box, int count>
  static CONVOLT_INLINE void load_row(Values (&values)[count], const u8* first, int row) {
    if constexpr (box.planar) {
      CONVOLT_UNROLL
      for (int start = 0; start < box.lead + count; start += box.pack()) {
        const auto pack = load_widened<dtype, box.pack()>(first + box.offset(0, row, start, 0));
        CONVOLT_UNROLL
        for (int index = 0; index < box.pack(); ++index) {
          if (inside(start + index - box.lead, count)) values[start + index - box.lead][0] = pack[index];
        }
      }
    } else {
      CONVOLT_UNROLL
      for (int column = 0; column < count; ++column) values[column] = load_one<box>(first, row, column);
    }
  }

  template <BoxShape box>
  static CONVOLT_INLINE Values load_one(const u8* first, int row, int column) {
    return load_widened<dtype, shape.channels>(first + box.offset(0, row, box.lead + column, 0));
  }

  /// Calls `meet(x, row, column, tap_row, tap_column)` for each position and each tap of a slice, loading x once.
  static CONVOLT_INLINE void for_each_product(const u8* inputs, auto&& meet) {
    CONVOLT_UNROLL
    for (int input_row = 0; input_row < shape.input_rows(); ++input_row) {
      Values x[shape.input_columns()];
      load_row<shape.window.input>(x, inputs, input_row);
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
  static constexpr bool waits_for_previous_kernel = true;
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
    constexpr bool planar = shape.window.output.planar;
    constexpr int run = planar ? shape.window.output.pack() : 1;
    CONVOLT_UNROLL
    for (int row = 0; row < shape.rows * height.phases; ++row) {
      CONVOLT_UNROLL
      for (int column = 0; column < shape.columns * width.phases; column += run) {
        Vector<float, run * shape.channels> values;
        CONVOLT_UNROLL
        for (int index = 0; index < run * shape.channels; ++index) {
          values[index] = sums[row][column + index / shape.channels][index % shape.channels];
        }
        window.template put<planar ? Along::columns : Along::channels>(
            job.image, job.row * height.phases + row, job.column * width.phases + column, job.slot, values);
      }
    }
  }
};

/// A thread keeps the sums of one slice of the filter for its channels, over all of its block's tiles.
template <DepthwiseShape shape>
struct DepthwiseWeightGradient {
  using Arguments = WindowArguments;
  static constexpr bool waits_for_previous_kernel = true;
  using Job = DepthwiseJob<shape>;
  using Values = typename Job::Values;
  static constexpr WindowAxis height = Job::height;
  static constexpr WindowAxis width = Job::width;
  static constexpr int slice_taps = shape.filter_rows * width.taps;
  using Sums = Vector<Values, slice_taps>;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const u32 thread = thread_index();
    const int channel_lane = thread % shape.channel_lanes();
    const int job_lane = thread / shape.channel_lanes() % shape.job_lanes();
    const int slice = thread / (shape.channel_lanes() * shape.job_lanes());
    const bool active = slice < shape.slices();

    Sums sums;
    Window<shape.window> window(arguments);
    // Past the tensor's edge dy is zero, but x may be an infinity: a result that is not finite is worked out again.
    CONVOLT_NO_UNROLL
    for (bool plainly = false;; plainly = true) {
      sums = {};
      window.consume([&](const u8* dy_box) {
        if (!active || !window.reads(slice / shape.slices_in_plane())) return;
        CONVOLT_NO_UNROLL
        for (int index = job_lane; index < shape.jobs(); index += shape.job_lanes()) {
          const Job job(channel_lane, index);
          if (job.image >= window.images()) break;
          const u8* dy = dy_box + shape.window.output.offset(job.image, job.row, job.column, job.slot);
          if (plainly) {
            add_plainly(sums, job.inputs(window, slice), dy, min(shape.rows, window.rows() - job.row),
                        min(shape.columns, window.columns() - job.column));
          } else {
            add_job(sums, job.inputs(window, slice), dy);
          }
        }
      });
      float total = 0;
      CONVOLT_UNROLL
      for (int tap = 0; tap < slice_taps; ++tap) total += sum_of(sums[tap]);
      if (plainly || !block_any(!is_finite(total))) break;
    }

    if (active) {
      float* mine = window.lane_sums(job_lane) + (channel_lane * shape.channels * shape.slices() + slice) * slice_taps;
      CONVOLT_UNROLL
      for (int tap = 0; tap < slice_taps; ++tap) {
        CONVOLT_UNROLL
        for (int channel = 0; channel < shape.channels; ++channel) {
          store(mine + channel * shape.window.filter.taps() + tap, sums[tap][channel]);
        }
      }
    }
    window.store_partial_sums(shape.job_lanes());
  }

 private:
  static CONVOLT_INLINE void add_job(Sums& sums, const u8* inputs, const u8* dy) {
    Values gradients[shape.rows][shape.columns];
    CONVOLT_UNROLL
    for (int row = 0; row < shape.rows; ++row) Job::template load_row<shape.window.output>(gradients[row], dy, row);
    Job::for_each_product(inputs, [&](const Values& x, int row, int column, int tap_row, int tap_column) {
      Job::add_product(sums[tap_row * width.taps + tap_column], x, gradients[row][column]);
    });
  }

  static CONVOLT_INLINE void add_plainly(Sums& sums, const u8* inputs, const u8* dy, int rows, int columns) {
    CONVOLT_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      CONVOLT_NO_UNROLL
      for (int column = 0; column < columns; ++column) {
        const Values gradient = Job::template load_one<shape.window.output>(dy, row, column);
        CONVOLT_UNROLL
        for (int tap = 0; tap < slice_taps; ++tap) {
          const Values x =
              Job::template load_one<shape.window.input>(inputs, row * height.stride + height.offset(tap / width.taps),
                                                         column * width.stride + width.offset(tap % width.taps));
          Job::add_product(sums[tap], x, gradient);
        }
      }
    }
  }
};

}  // namespace convolt::tile
