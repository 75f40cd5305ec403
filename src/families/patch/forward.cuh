// Forward and backward data on the matrix units, with the input patch and the filter both in shared memory.
#pragma once

#include "families/patch/shape.cuh"
#include "tile/atom.cuh"
#include "tile/window/window.cuh"

namespace convolt::tile {

template <PatchShape shape>
struct PatchForward {
  using Arguments = WindowArguments;
  static constexpr bool waits_for_previous_kernel = true;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    Tiles window(arguments);
    const int wave = wave_index();
    window.produce([&] { stage_filter(window); },
                   [&](int depth_phase) {
                     CONVOLT_NO_UNROLL
                     for (u32 index = wave; index < shape.jobs(); index += shape.waves(wave_size)) {
                       const Job job(index);
                       if (job.row * shape.window.height.phases < window.rows()) compute(window, job, depth_phase);
                     }
                   });
  }

 private:
  using Tiles = Window<shape.window>;
  static constexpr DataType dtype = Tiles::dtype;
  using Mma = Atom<dtype, shape.atom_outputs>;
  using LastMma = decltype(half_of<Mma>());  // for the odd pack at the end of a line
  using Sums = typename Mma::C[shape.rows][shape.atoms_m][shape.atoms_n];

  static constexpr WindowAxis height = shape.height();
  static constexpr WindowAxis width = shape.width();
  static constexpr BoxShape input = shape.window.input;
  static constexpr BoxShape output = shape.window.output;
  static constexpr bool backward = shape.window.width.backward;
  static constexpr int pack = input.pack();  // half of an atom's k
  static constexpr int packs = input.segment_width / pack;
  /// Whether data ever meets a zero that is not the filter's, which would spread a NaN or make one of an infinity.
  static constexpr bool has_false_zeros =
      shape.merged_groups > 1 || shape.packed_phases || (packs % 2 == 1 && LastMma::k > pack);

  struct Job {
    int first_output;  // within the segment
    int segment;
    int first_column;
    int row;

    explicit CONVOLT_INLINE Job(u32 index)
        : first_output(index % shape.output_slices() * shape.wave_outputs()),
          segment(index / shape.output_slices() % input.segments),
          first_column(index / (shape.output_slices() * input.segments) % shape.jobs_across() * shape.atoms_m * Mma::m),
          row(index / (shape.output_slices() * input.segments * shape.jobs_across()) * shape.rows) {}

    /// Where one of the job's columns starts in a plane. Those past the tile's last repeat it.
    CONVOLT_INLINE int input_offset(int column) const {
      const u32 flat = min(first_column + column, shape.columns() - 1);
      return input.offset(flat / width.positions, row * height.stride, flat % width.positions * width.stride,
                          segment * input.segment_width);
    }

    template <int count>
    CONVOLT_INLINE void put(const Tiles& window, int output_row, int column, int width_phase, int channel,
                            const Vector<float, count>& sums) const {
      const u32 flat = first_column + column;
      if (shape.columns() % (shape.atoms_m * Mma::m) != 0 && flat >= shape.columns()) return;
      window.template put<Along::channels>(flat / width.positions, row * shape.window.height.phases + output_row,
                                           flat % width.positions * shape.window.width.phases + width_phase,
                                           segment * output.segment_width + channel, sums);
    }
  };

  static CONVOLT_INLINE u8* filter(int segment, int depth_tap, int tap_row, int tap_column) {
    const int tap = (depth_tap * height.taps + tap_row) * width.taps + tap_column;
    return shared_memory() + shape.window.end() + (segment * shape.taps() + tap) * shape.tap_bytes();
  }
  static constexpr int weight_offset(int output_slot, int input_slot) {
    return backward ? shape.filter_offset(input_slot, output_slot) : shape.filter_offset(output_slot, input_slot);
  }

  /// Where the weight between two of a segment's channels lies, for one of the convolution's own taps.
  static CONVOLT_INLINE u8* weight(int segment, const Place& tap, int output_slot, int input_slot) {
    if (!shape.packed_phases)
      return filter(segment, tap.plane, tap.row, tap.column) + weight_offset(output_slot, input_slot);
    constexpr WindowAxis rows = shape.window.height;
    constexpr WindowAxis columns = shape.window.width;
    const int phase = rows.phase(tap.row) * columns.phases + columns.phase(tap.column);
    return filter(segment, tap.plane, rows.offset(tap.row), columns.offset(tap.column)) +
           weight_offset(phase * output.segment_channels + output_slot, input_slot);
  }

  static CONVOLT_INLINE void stage_filter(const Tiles& window) {
    for (int offset = 16 * thread_index(); offset < shape.filter_bytes(); offset += 16 * shape.window.threads) {
      store(filter(0, 0, 0, 0) + offset, Vector<u32, 4>{});
    }
    sync_block();
    window.read_filter([](const Place& at, const auto& weights) {
      constexpr int segment_outputs = backward ? input.segment_channels : output.segment_channels;
      constexpr int inputs = shape.window.filter.inputs;
      constexpr bool folded = input.folded_taps > 1;
      const u32 segment = input.segments == 1 ? 0 : static_cast<u32>(at.image) / segment_outputs;
      const u32 k = at.image - segment * segment_outputs;
      const u32 group = shape.merged_groups == 1 ? 0 : k / (segment_outputs / shape.merged_groups);
      const int c = (folded ? at.column : group) * inputs + at.channel;
      const Place tap{0, folded ? 0 : at.column, at.row, at.plane, 0};
      store(backward ? weight(segment, tap, c, k) : weight(segment, tap, k, c), weights);
    });
  }

  static CONVOLT_INLINE void compute(const Tiles& window, const Job& job, int depth_phase) {
    const int lane = lane_index();
    float total = 0;
    static_for<height.phases * width.phases>([&](auto phase) {
      constexpr int height_phase = decltype(phase)::value / width.phases;
      constexpr int width_phase = decltype(phase)::value % width.phases;
      Sums sums = {};
      if constexpr (height.taps_in(height_phase) * width.taps_in(width_phase) > 0) {
        CONVOLT_NO_UNROLL
        for (int tap = 0; tap < shape.window.depth.taps; ++tap) {
          if (window.reads(tap, depth_phase)) add_plane<height_phase, width_phase>(sums, window.plane(tap), tap, job);
        }
      }
      CONVOLT_UNROLL
      for (int atom = 0; atom < shape.rows * shape.atoms_m * shape.atoms_n; ++atom) {
        const int row = atom / (shape.atoms_m * shape.atoms_n);
        const int m = atom / shape.atoms_n % shape.atoms_m;
        const int n = atom % shape.atoms_n;
        for_each_run<Mma>(sums[row][m][n], lane, [&](int i, int j, const auto& run) {
          if (n == 0) total += run[0];  // a non-finite input leaves no sum of its row finite
          const int channel = job.first_output + n * Mma::n + j;
          if constexpr (shape.packed_phases) {
            unpack_phases(window, job, row, m * Mma::m + i, channel, run);
          } else {
            job.put(window, row * height.phases + height_phase, m * Mma::m + i, width_phase, channel, run);
          }
        });
      }
    });
    if constexpr (has_false_zeros) {
      if (wave_any(!is_finite(total))) compute_plainly(window, job, depth_phase);
    }
  }

  static CONVOLT_INLINE void unpack_phases(const Tiles& window, const Job& job, int row, int column, u32 first,
                                           const Vector<float, Mma::run>& sums) {
    constexpr int down = shape.window.height.phases;
    constexpr int across = shape.window.width.phases;
    CONVOLT_UNROLL
    for (u32 index = 0; index < Mma::run; ++index) {
      const u32 phase = (first + index) / output.segment_channels;
      if (phase >= down * across) continue;
      job.put(window, row * down + phase / across, column, phase % across, (first + index) % output.segment_channels,
              Vector<float, 1>{sums[index]});
    }
  }

  /// One step of the reduction takes two packs of a line, which may belong to different taps.
  template <int height_phase, int width_phase>
  static CONVOLT_INLINE void add_plane(Sums& sums, const u8* plane, int depth_tap, const Job& job) {
    constexpr int line_packs = width.taps_in(width_phase) * packs;
    constexpr int steps = line_packs / 2;
    constexpr int atoms = height.taps_in(height_phase) * shape.rows * shape.atoms_m * shape.atoms_n;
    const auto step = [&](int index) {
      add_step<Mma, height_phase, width_phase>(sums, plane, depth_tap, job, 2 * index, false);
    };
    if constexpr (steps * atoms <= 512) {
      CONVOLT_UNROLL
      for (int index = 0; index < steps; ++index) step(index);
    } else {
      CONVOLT_NO_UNROLL
      for (int index = 0; index < steps; ++index) step(index);
    }
    if constexpr (line_packs % 2 == 1) {
      add_step<LastMma, height_phase, width_phase>(sums, plane, depth_tap, job, line_packs - 1, true);
    }
  }

  /// Where the atom wants two packs, the partner of an odd one out is itself, times zeros.
  template <class Step, int height_phase, int width_phase>
  static CONVOLT_INLINE void add_step(Sums& sums, const u8* plane, int depth_tap, const Job& job, u32 low,
                                      bool odd_one_out) {
    constexpr int tap_rows = height.taps_in(height_phase);
    constexpr int first_row = height.first_tap(height_phase);
    constexpr int row_period = height.period();
    constexpr int first_column = width.first_tap(width_phase);
    constexpr int column_period = width.period();
    const int lane = lane_index();

    const u32 high = odd_one_out ? low : low + 1;
    const auto tap_column = [](u32 index) -> int { return first_column + index / packs * column_period; };
    const auto input_of = [&](u32 index) {
      return input.offset(0, 0, width.offset(tap_column(index)), index % packs * pack);
    };
    const auto weights_of = [&](int tap_row, u32 index) {
      return filter(job.segment, depth_tap, tap_row, tap_column(index)) + weight_offset(0, index % packs * pack);
    };

    typename Step::B weights[tap_rows][shape.atoms_n];
    CONVOLT_UNROLL
    for (int index = 0; index < tap_rows; ++index) {
      const u8* first = weights_of(first_row + index * row_period, low);
      const u8* second =
          odd_one_out ? filter(input.segments, 0, 0, 0) : weights_of(first_row + index * row_period, high);
      const int gap = second - first;
      CONVOLT_UNROLL
      for (int n = 0; n < shape.atoms_n; ++n) {
        weights[index][n] = Step::template load_b<backward ? Major::mn : Major::k>(lane, [&](int i, int j) {
          return first + (j / pack * gap + weight_offset(i, j % pack) + weight_offset(job.first_output, 0)) +
                 weight_offset(n * Mma::n, 0);
        });
      }
    }

    const int gap = input_of(high) - input_of(low);
    // The compiler unrolls the caller's loop first, and then takes long over each copy of a loop in here.
    static_for<height.extent(shape.rows) * shape.atoms_m>([&](auto fragment) {
      constexpr int input_row = decltype(fragment)::value / shape.atoms_m;
      constexpr int m = decltype(fragment)::value % shape.atoms_m;
      if constexpr (height.is_read(input_row, shape.rows, height_phase)) {
        const auto x = Step::template load_a<Major::k>(lane, [&](int i, int j) {
          return plane + (job.input_offset(m * Mma::m + i) + j / pack * gap + j % pack * input.element()) +
                 (input_of(low) + input_row * input.row_bytes());
        });
        static_for<tap_rows * shape.atoms_n>([&](auto atom) {
          constexpr int index = decltype(atom)::value / shape.atoms_n;
          constexpr int n = decltype(atom)::value % shape.atoms_n;
          constexpr int row = height.reader(input_row, height.offset(first_row + index * row_period), shape.rows);
          if constexpr (row >= 0) Step::multiply(sums[row][m][n], x, weights[index][n]);
        });
      }
    });
  }

  /// Does a job again, one output at a time, with each meeting its own group and taps alone.
  static CONVOLT_INLINE void compute_plainly(const Tiles& window, const Job& job, int depth_phase) {
    constexpr int channels = shape.packed_phases ? output.segment_channels : shape.wave_outputs();
    constexpr int columns = shape.atoms_m * Mma::m;
    constexpr int width_phases = shape.window.width.phases;
    constexpr int rows = shape.rows * shape.window.height.phases;
    sync_wave();
    CONVOLT_NO_UNROLL
    for (u32 index = lane_index(); index < channels * columns * width_phases * rows; index += wave_size) {
      const int channel = job.first_output + index % channels;
      const int column = index / channels % columns;
      const int width_phase = index / (channels * columns) % width_phases;
      const int row = index / (channels * columns * width_phases);
      if (channel >= output.segment_channels) continue;
      const int first_input = channel / shape.group_outputs * shape.group_inputs;
      float sum = 0;
      window.for_each_tap(depth_phase, row, width_phase, [&](const Place& tap, const u8* pixel) {
        CONVOLT_NO_UNROLL
        for (int slot = first_input; slot < first_input + shape.group_inputs; ++slot) {
          sum = fma(load_widened<dtype, 1>(pixel + job.input_offset(column) + slot * input.element())[0],
                    load_widened<dtype, 1>(weight(job.segment, tap, channel, slot))[0], sum);
        }
      });
      job.put(window, row, column, width_phase, channel, Vector<float, 1>{sum});
    }
  }
};

}  // namespace convolt::tile
