// The weight gradient on the matrix units. Pixels are the reduction, and each wave keeps the sums of its piece of the
// filter in registers over all of its block's tiles. Products between different groups are computed and dropped.
#pragma once

#include "families/patch/shape.cuh"
#include "tile/atom.cuh"
#include "tile/window/window.cuh"

namespace convolt::tile {

template <PatchShape shape>
struct PatchWeightGradient {
  using Arguments = WindowArguments;
  static constexpr bool waits_for_previous_kernel = true;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const u32 wave = wave_index();
    const Task task(wave % shape.tasks());
    const int job_lane = wave / shape.tasks();

    Sums sums = {};
    Tiles window(arguments);
    window.consume([&](const u8* dy) {
      if (!window.reads(task.depth_tap)) return;
      CONVOLT_NO_UNROLL
      for (u32 job = job_lane; job < shape.strips() * shape.jobs_down(); job += job_lanes) {
        add_strip(sums, window, dy, task, job % shape.strips() * Mma::k, job / shape.strips() * shape.rows);
      }
    });
    keep_diagonal(window.lane_sums(job_lane), sums, task);
    window.store_partial_sums(job_lanes);
  }

 private:
  using Tiles = Window<shape.window>;
  using Mma = Atom<Tiles::dtype, shape.atom_outputs>;
  static constexpr WindowAxis height = shape.window.height;
  static constexpr WindowAxis width = shape.window.width;
  static constexpr BoxShape input = shape.window.input;
  static constexpr BoxShape output = shape.window.output;
  static constexpr int job_lanes = shape.waves(wave_size) / shape.tasks();
  using Sums = typename Mma::C[height.taps][shape.atoms_m][shape.atoms_n];

  struct Task {
    int first_output;  // within the segment
    int first_in_line;
    int depth_tap;
    int segment;

    explicit CONVOLT_INLINE Task(u32 index)
        : first_output(index % shape.output_slices() * shape.wave_outputs()),
          first_in_line(index / shape.output_slices() % shape.line_slices() * shape.atoms_m * Mma::m),
          depth_tap(index / (shape.output_slices() * shape.line_slices()) % shape.window.depth.taps),
          segment(index / (shape.output_slices() * shape.line_slices() * shape.window.depth.taps)) {}
  };

  /// Positions past the tensor's edge are left out on both sides: their dy is zero, but their x may be an infinity.
  static CONVOLT_INLINE void add_strip(Sums& sums, const Tiles& window, const u8* dy, const Task& task,
                                       int first_column, int first_row) {
    const int lane = lane_index();
    const int rows = window.rows() - first_row;
    // The vector units work out an address for every j, which is cheap only where a strip is known to be in one image.
    const auto base = [&](int j) -> u32 { return first_column + (width.positions % Mma::k == 0 ? 0 : j); };
    const auto image_of = [&](int j) -> int { return base(j) / width.positions; };
    const auto column_of = [&](int j) -> int { return base(j) % width.positions + (first_column + j - base(j)); };
    if (rows <= 0 || image_of(0) >= window.images()) return;

    typename Mma::B gradients[shape.rows][shape.atoms_n];
    CONVOLT_UNROLL
    for (int row = 0; row < shape.rows; ++row) {
      CONVOLT_UNROLL
      for (int n = 0; n < shape.atoms_n; ++n) {
        gradients[row][n] = Mma::template load_b<output.planar ? Major::k : Major::mn>(lane, [&](int i, int j) {
          const bool valid = image_of(j) < output.images;
          const int slot = task.segment * output.segment_width + task.first_output + i;
          const u8* first = valid ? dy + output.offset(image_of(j), first_row, column_of(j), slot) : window.zeros();
          return first + valid * output.offset(0, row, 0, n * Mma::n);
        });
      }
    }

    const u8* plane = window.plane(task.depth_tap);
    CONVOLT_UNROLL
    for (int input_row = 0; input_row < height.extent(shape.rows); ++input_row) {
      if (!height.is_read(input_row, shape.rows)) continue;
      CONVOLT_UNROLL
      for (int m = 0; m < shape.atoms_m; ++m) {
        const auto x = Mma::template load_a<Major::mn>(lane, [&](int i, int j) {
          const bool valid = image_of(j) < min(input.images, window.images()) && column_of(j) < window.columns();
          const u32 in_line = static_cast<u32>(task.first_in_line + m * Mma::m + i) % shape.line();
          const int column = column_of(j) * width.stride + width.offset(in_line / input.segment_width);
          const int slot = task.segment * input.segment_width + in_line % input.segment_width;
          const u8* first =
              valid ? plane + input.offset(image_of(j), first_row * height.stride, column, slot) : window.zeros();
          return first + valid * (input_row * input.row_bytes());
        });
        CONVOLT_UNROLL
        for (int tap = 0; tap < height.taps; ++tap) {
          const int row = height.reader(input_row, height.offset(tap), shape.rows);
          if (row < 0 || (shape.ragged_rows && row >= rows)) continue;
          CONVOLT_UNROLL
          for (int n = 0; n < shape.atoms_n; ++n) Mma::multiply(sums[tap][m][n], x, gradients[row][n]);
        }
      }
    }
  }

  static CONVOLT_INLINE void keep_diagonal(float* kept, const Sums& sums, const Task& task) {
    constexpr int kept_line = width.taps * shape.group_inputs;
    const int lane = lane_index();
    CONVOLT_UNROLL
    for (int atom = 0; atom < shape.atoms_m * shape.atoms_n; ++atom) {
      const int m = atom / shape.atoms_n;
      const int n = atom % shape.atoms_n;
      CONVOLT_UNROLL
      for (int sum = 0; sum < Mma::sums; ++sum) {
        const u32 in_line = task.first_in_line + m * Mma::m + Mma::row(lane, sum);
        const u32 slot = in_line % input.segment_width;
        const u32 k = task.first_output + n * Mma::n + Mma::column(lane, sum);
        if (in_line >= shape.line() || k >= output.segment_channels) continue;
        if (slot / shape.group_inputs != k / shape.group_outputs) continue;
        const int plane = (task.segment * output.segment_channels + k) * shape.window.depth.taps + task.depth_tap;
        float* first = kept + plane * height.taps * kept_line + in_line / input.segment_width * shape.group_inputs +
                       slot % shape.group_inputs;
        CONVOLT_UNROLL
        for (int tap = 0; tap < height.taps; ++tap) store(first + tap * kept_line, sums[tap][m][n][sum]);
      }
    }
  }
};

}  // namespace convolt::tile
