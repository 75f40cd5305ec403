// Depthwise forward and backward data as products with a banded matrix. A wave takes one strip of one channel at a
// time.
#pragma once

#include "families/banded/shape.cuh"
#include "tile/window/window.cuh"

namespace convolt::tile {

template <BandedShape shape>
struct BandedForward {
  using Arguments = WindowArguments;
  static constexpr bool waits_for_previous_kernel = true;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    Tiles window(arguments);
    const int wave = wave_index();
    window.produce([&] { stage_filter(window); },
                   [&](int depth_phase) {
                     CONVOLT_NO_UNROLL
                     for (int strip = 0; strip < shape.strips(); ++strip) {
                       CONVOLT_NO_UNROLL
                       for (int channel = wave; channel < shape.channels();
                            channel += shape.window.threads / wave_size) {
                         compute(window, {channel, strip * Mma::m, depth_phase});
                       }
                     }
                   });
  }

 private:
  using Tiles = Window<shape.window>;
  using Mma = Atom<Tiles::dtype, shape.span>;
  static constexpr WindowAxis height = shape.window.height;
  static constexpr WindowAxis width = shape.window.width;
  static constexpr BoxShape input = shape.window.input;
  static constexpr int output_rows = shape.rows * height.phases;
  using Sums = typename Mma::C[output_rows][width.phases];

  struct Job {
    int channel;
    int first_line;
    int depth_phase;

    /// Lines past the tile's last repeat it.
    CONVOLT_INLINE int input_offset(int line) const {
      return shape.input_offset(shape.line(min(first_line + line, shape.lines() - 1)), channel);
    }

    template <int count>
    CONVOLT_INLINE void put(const Tiles& window, int line, int row, int output,
                            const Vector<float, count>& sums) const {
      if (shape.lines() % Mma::m != 0 && first_line + line >= shape.lines()) return;
      const BandedShape::Line at = shape.line(first_line + line);
      window.template put<Along::columns>(at.image, at.row * height.phases + row, at.column * width.phases + output,
                                          channel, sums);
    }
  };

  static CONVOLT_INLINE u32* table(int channel, int depth_tap, int tap_row) {
    const int row = channel * shape.filter_rows() + depth_tap * height.taps + tap_row;
    return reinterpret_cast<u32*>(shared_memory() + shape.window.end()) + row * shape.table_words();
  }

  static CONVOLT_INLINE void stage_filter(const Tiles& window) {
    for (int word = thread_index(); word < shape.filter_words(); word += shape.window.threads)
      store(table(0, 0, 0) + word, 0U);
    sync_block();
    window.read_filter([](const Place& at, u16 weight) {
      u32* entry = table(at.image, at.plane, at.row) + shape.diagonal_of_tap(at.column);
      store(entry, weight);
      store(reinterpret_cast<u16*>(entry - width.phases) + 1, weight);
    });
  }

  static CONVOLT_INLINE void compute(const Tiles& window, const Job& job) {
    Sums sums = {};
    CONVOLT_NO_UNROLL
    for (int tap = 0; tap < shape.window.depth.taps; ++tap) {
      if (!window.reads(tap, job.depth_phase)) continue;
      if constexpr (shape.steps() * height.taps * shape.rows <= 128) {
        CONVOLT_UNROLL
        for (int step = 0; step < shape.steps(); ++step) add_step(sums, window.plane(tap), tap, job, step * Mma::k);
      } else {
        CONVOLT_NO_UNROLL
        for (int step = 0; step < shape.steps(); ++step) add_step(sums, window.plane(tap), tap, job, step * Mma::k);
      }
    }

    const int lane = lane_index();
    float total = 0;
    CONVOLT_UNROLL
    for (int atom = 0; atom < output_rows * width.phases; ++atom) {
      const int row = atom / width.phases;
      const int piece = atom % width.phases;
      for_each_run<Mma>(sums[row][piece], lane, [&](int line, int output, const auto& run) {
        total += run[0];  // a non-finite input leaves no sum of its line finite
        job.put(window, line, row, piece * Mma::n + output, run);
      });
    }
    // The zeros around the band spread a NaN, and make one of an infinity.
    if (wave_any(!is_finite(total))) compute_plainly(window, job);
  }

  static CONVOLT_INLINE void add_step(Sums& sums, const u8* plane, int depth_tap, const Job& job, int first_input) {
    const int lane = lane_index();
    typename Mma::B band[height.taps][width.phases];
    CONVOLT_UNROLL
    for (int input_row = 0; input_row < height.extent(shape.rows); ++input_row) {
      if (!height.is_read(input_row, shape.rows)) continue;
      const auto x = Mma::template load_a<Major::k>(lane, [&](int i, int j) {
        return plane + (job.input_offset(i) + input.offset(0, 0, first_input + j, 0)) + input_row * input.row_bytes();
      });
      CONVOLT_UNROLL
      for (int tap = 0; tap < height.taps; ++tap) {
        const int row = height.reader(input_row, height.offset(tap), shape.rows);
        if (row < 0) continue;
        CONVOLT_UNROLL
        for (int piece = 0; piece < width.phases; ++piece) {
          if (row == 0) {  // loaded as late as can be, so that a tall filter needs few registers
            band[tap][piece] = Mma::gather_b(lane, [&](int i, int j) {
              const int entry =
                  min(max(shape.diagonal(first_input + j, piece * Mma::n + i), 0), shape.table_words() - 1);
              return load<u32>(table(job.channel, depth_tap, 0) + entry + tap * shape.table_words());
            });
          }
          Mma::multiply(sums[row * height.phases + height.phase(tap)][piece], x, band[tap][piece]);
        }
      }
    }
  }

  /// Does a job again, one output at a time.
  static CONVOLT_INLINE void compute_plainly(const Tiles& window, const Job& job) {
    constexpr int outputs = shape.span * width.phases;
    sync_wave();
    CONVOLT_NO_UNROLL
    for (u32 index = lane_index(); index < outputs * output_rows * Mma::m; index += wave_size) {
      const int output = index % outputs;
      const int row = index / outputs % output_rows;
      const int line = index / (outputs * output_rows);
      float sum = 0;
      window.for_each_tap(job.depth_phase, row, output, [&](const Place& tap, const u8* pixel) {
        const u8* x = pixel + job.input_offset(line) + input.offset(0, 0, input.lead, 0);
        const u32* w = table(job.channel, tap.plane, tap.row) + shape.diagonal_of_tap(tap.column);
        sum = fma(load_widened<Tiles::dtype, 1>(x)[0], load_widened<Tiles::dtype, 1>(w)[0], sum);
      });
      job.put(window, line, row, output, Vector<float, 1>{sum});
    }
  }
};

}  // namespace convolt::tile
