// The depthwise weight gradient on the matrix units. Summed over lines, every input of a band meets every output of its
// span; a tap's gradient is the sum along one diagonal of that matrix.
#pragma once

#include "families/banded/shape.cuh"
#include "tile/window/window.cuh"

namespace convolt::tile {

template <BandedShape shape>
struct BandedWeightGradient {
  using Arguments = WindowArguments;
  static constexpr bool waits_for_previous_kernel = true;

  /// Where the sums of all the tasks outgrow the registers, the block goes over its tiles again for the rest.
  static CONVOLT_INLINE void run(const Arguments& arguments) {
    Tiles window(arguments);
    const int wave = wave_index();
    bool plainly = false;
    CONVOLT_NO_UNROLL
    for (int round = 0; round < ceil_div(shape.tasks(), waves * shape.held_tasks); round += !plainly) {
      const int first_task = (round * waves + wave) * shape.held_tasks;
      Sums sums[shape.held_tasks] = {};
      window.consume([&](const u8* dy) {
        if (plainly) return add_plainly(window, dy, first_task);
        CONVOLT_NO_UNROLL
        for (int first_line = 0; first_line < shape.lines(); first_line += Mma::k) {
          CONVOLT_UNROLL
          for (int held = 0; held < shape.held_tasks; ++held) {
            const Task task(first_task + held);
            if (task.channel < shape.channels() && window.reads(task.depth_tap))
              add_strip(sums[held], window, dy, task, first_line);
          }
        }
      });
      // Past the tensor's edge dy is zero, but x may be an infinity: a result that is not finite is worked out again.
      bool finite = true;
      if (!plainly) {
        CONVOLT_UNROLL
        for (int held = 0; held < shape.held_tasks; ++held)
          finite &= store_diagonals(window, sums[held], Task(first_task + held), wave);
      }
      plainly = block_any(!finite);
      if (plainly) for_each_partial_sum(window, first_task, [](const Task&, int, float* sum) { store(sum, 0.0F); });
    }
  }

 private:
  using Tiles = Window<shape.window>;
  using Mma = Atom<Tiles::dtype, shape.span>;
  static constexpr WindowAxis height = shape.window.height;
  static constexpr WindowAxis width = shape.window.width;
  static constexpr BoxShape input = shape.window.input;
  static constexpr BoxShape output = shape.window.output;
  static constexpr int waves = shape.window.threads / wave_size;
  static constexpr int plane_taps = height.taps * width.taps;
  using Sums = typename Mma::C[height.taps];

  struct Task {
    int step;
    int depth_tap;
    int channel;

    explicit CONVOLT_INLINE Task(u32 index)
        : step(index % shape.steps()),
          depth_tap(index / shape.steps() % shape.window.depth.taps),
          channel(index / (shape.steps() * shape.window.depth.taps)) {}

    /// Which of this step's inputs a position of the span reads through a tap; outside [0, 16) for another step's.
    CONVOLT_INLINE int input_of(int position, int tap_column) const {
      return input.lead + position * width.stride + width.offset(tap_column) - step * Mma::m;
    }

    /// Each step leaves a partial sum of its own.
    CONVOLT_INLINE float* partial_sums(const Tiles& window) const {
      return window.partial_sums(step) + (channel * shape.window.depth.taps + depth_tap) * plane_taps;
    }
  };

  static CONVOLT_INLINE void add_strip(Sums& sums, const Tiles& window, const u8* dy, const Task& task,
                                       int first_line) {
    const int lane = lane_index();
    const auto line = [&](int j) { return shape.line(min(first_line + j, shape.lines() - 1)); };
    const u8* plane = window.plane(task.depth_tap) + input.offset(0, 0, task.step * Mma::m, task.channel);
    typename Mma::B gradients[shape.rows];
    CONVOLT_UNROLL
    for (int row = 0; row < shape.rows; ++row) {
      gradients[row] = Mma::template load_b<Major::mn>(lane, [&](int i, int j) {
        const bool valid = shape.lines() % Mma::k == 0 || first_line + j < shape.lines();
        const BandedShape::Line at = line(j);
        const u8* first = valid ? dy + output.offset(at.image, at.row, at.column + i, task.channel) : window.zeros();
        return first + valid * (row * output.row_bytes());
      });
    }
    CONVOLT_UNROLL
    for (int input_row = 0; input_row < height.extent(shape.rows); ++input_row) {
      if (!height.is_read(input_row, shape.rows)) continue;
      const auto x = Mma::template load_a<Major::mn>(lane, [&](int i, int j) {
        return plane + (shape.input_offset(line(j), 0) + input.offset(0, 0, i, 0)) + input_row * input.row_bytes();
      });
      CONVOLT_UNROLL
      for (int tap = 0; tap < height.taps; ++tap) {
        const int row = height.reader(input_row, height.offset(tap), shape.rows);
        if (row >= 0) Mma::multiply(sums[tap], x, gradients[row]);
      }
    }
  }

  /// Says whether this lane's results were finite.
  static CONVOLT_INLINE bool store_diagonals(const Tiles& window, const Sums& sums, const Task& task, int wave) {
    if (task.channel >= window.output_channels()) return true;
    float* scratch =
        reinterpret_cast<float*>(shared_memory() + shape.window.raw_inputs_at()) + wave * shape.scratch_floats();
    const auto cell = [&](int row, int in, int position) {
      return scratch + (row * Mma::m + in) * (shape.span + 1) + position;
    };
    const int lane = lane_index();
    bool finite = true;
    CONVOLT_UNROLL
    for (int first_row = 0; first_row < height.taps; first_row += shape.scratch_rows) {
      const int rows = min(shape.scratch_rows, height.taps - first_row);
      CONVOLT_UNROLL
      for (int index = 0; index < rows * Mma::sums; ++index) {
        const int sum = index % Mma::sums;
        store(cell(index / Mma::sums, Mma::row(lane, sum), Mma::column(lane, sum)),
              sums[first_row + index / Mma::sums][sum]);
      }
      sync_wave();
      CONVOLT_NO_UNROLL
      for (u32 tap = lane; tap < static_cast<u32>(rows * width.taps); tap += wave_size) {
        float sum = 0;
        CONVOLT_UNROLL
        for (int position = 0; position < shape.span; ++position) {
          const int in = task.input_of(position, tap % width.taps);
          if (inside(in, Mma::m)) sum += load<float>(cell(tap / width.taps, in, position));
        }
        finite &= is_finite(sum);
        store(task.partial_sums(window) + first_row * width.taps + tap, sum);
      }
      sync_wave();
    }
    return finite;
  }

  static CONVOLT_INLINE void for_each_partial_sum(const Tiles& window, int first_task, auto&& visit) {
    CONVOLT_NO_UNROLL
    for (u32 index = lane_index(); index < shape.held_tasks * plane_taps; index += wave_size) {
      const Task task(first_task + index / plane_taps);
      if (task.channel < window.output_channels())
        visit(task, index % plane_taps, task.partial_sums(window) + index % plane_taps);
    }
  }

  static CONVOLT_INLINE void add_plainly(const Tiles& window, const u8* dy, int first_task) {
    const int rows = min(output.rows, window.rows());
    const int columns = min(width.positions, window.columns());
    for_each_partial_sum(window, first_task, [&](const Task& task, int tap, float* kept) {
      if (!window.reads(task.depth_tap)) return;
      float sum = load<float>(kept);
      CONVOLT_NO_UNROLL
      for (int index = 0; index < min(output.images, window.images()) * rows * columns; ++index) {
        const int image = index / (rows * columns);
        const int row = index / columns % rows;
        const int column = index % columns;
        if (!inside(task.input_of(column % shape.span, tap % width.taps), Mma::m)) continue;
        const int x = input.offset(image, row * height.stride + height.offset(tap / width.taps),
                                   input.lead + column * width.stride + width.offset(tap % width.taps), task.channel);
        sum = fma(load_widened<Tiles::dtype, 1>(window.plane(task.depth_tap) + x)[0],
                  load_widened<Tiles::dtype, 1>(dy + output.offset(image, row, column, task.channel))[0], sum);
      }
      store(kept, sum);
    });
  }
};

}  // namespace convolt::tile
