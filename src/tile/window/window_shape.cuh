// A window: the planes of input that one tile of a convolution's output depends on.
#pragma once

#include "tile/epilogue_shape.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

/// One axis of a tile, in the form that forward and backward data share. Through tap `t`, position `p` adds input
/// `p * stride + offset(t)` to output `p * phases + phase(t)`. Forward has one phase; backward data has unit stride and
/// a phase for each step of the convolution's stride, so it never multiplies by an inserted zero.
struct WindowAxis {
  int taps;
  int dilation;
  int stride;
  int phases;
  int lead;  // backward: the padding, modulo `phases`
  int backward;
  int positions;   // in a tile
  int interleave;  // a dilated axis may be taken as this many undilated ones, each in tiles of its own

  constexpr int steps_back(int tap) const { return (tap * dilation + phases - lead) / phases; }
  constexpr int offset(int tap) const { return backward ? steps_back(taps - 1) - steps_back(tap) : tap * dilation; }
  constexpr int phase(int tap) const { return (tap * dilation + phases - lead) % phases; }
  constexpr int reach() const { return offset(backward ? 0 : taps - 1) + 1; }
  /// The inputs that `count` neighbouring positions read.
  constexpr int extent(int count) const { return (count - 1) * stride + reach(); }

  /// The taps of a phase are `first_tap(phase) + i * period()`, for i below `taps_in(phase)`.
  constexpr int period() const {
    int period = 1;
    while (period * dilation % phases != 0) ++period;
    return period;
  }
  constexpr int first_tap(int wanted) const {
    int tap = 0;
    while (tap < taps && phase(tap) != wanted) ++tap;
    return tap;
  }
  constexpr int taps_in(int wanted) const { return ceil_div(taps - first_tap(wanted), period()); }

  /// The position, among `count`, that reads input `index` through a tap at `tap_offset`; negative if there is none.
  constexpr int reader(int index, int tap_offset, int count) const {
    const int distance = index - tap_offset;
    return distance >= 0 && distance % stride == 0 && distance / stride < count ? distance / stride : -1;
  }
  constexpr bool is_read(int index, int count, int only_phase = -1) const {
    bool read = false;
    CONVOLT_UNROLL
    for (int tap = 0; tap < taps; ++tap)
      read |= reader(index, offset(tap), count) >= 0 && (only_phase < 0 || phase(tap) == only_phase);
    return read;
  }
};

/// The part of the filter that a block works with.
struct FilterShape {
  int outputs;  // rows of the filter tensor
  int inputs;   // channels of each
  int planes;
  int rows;
  int columns;
  int channels_last;
  int vector;  // neighbouring channels in one load

  constexpr int taps() const { return planes * rows * columns; }
  constexpr int count() const { return outputs * inputs * taps(); }
};

/// How threads share the adding up of dy's channels. A line is a pixel, or a row of a planar box. A cell is one unit of
/// every `lanes`-th line.
struct ChannelSumsShape {
  int vector;    // elements of a unit
  int channels;  // that they belong to
  int in_run;    // units that lie side by side
  int units;     // of a line
  int lanes;

  constexpr u32 cells() const { return units * lanes; }
  constexpr int bytes() const { return units * lanes * channels * 4; }
};

struct WindowShape {
  WindowAxis depth;  // a tile has one position in depth, and a block walks along it
  WindowAxis height;
  WindowAxis width;
  BoxShape input;      // as the arithmetic wants them
  BoxShape output;     // for a weight gradient this is dy, which is read
  BoxShape raw_input;  // as they travel: the same boxes, unless the tensor lies the other way round
  BoxShape raw_output;
  FilterShape filter;
  int weight_gradient;
  int output_splits;  // blocks that share their input channels and divide the output's
  int prefetch;       // tiles that are loaded ahead
  int output_buffers;
  int threads;
  int partial_sums;  // weight gradient: how many each part leaves
  EpilogueShape epilogue;
  int per_channel_terms;  // a bit for each D operand that varies with the channel alone

  constexpr bool transposes_input() const { return input.planar != raw_input.planar; }
  constexpr bool transposes_output() const { return output.planar != raw_output.planar; }
  constexpr bool uses_tma() const {
    return raw_input.transfer == Transfer::tma || raw_output.transfer == Transfer::tma;
  }
  constexpr bool stores_by_tma() const { return !weight_gradient && raw_output.transfer == Transfer::tma; }
  /// Whether a wave may start on a tile as soon as the copy engine has brought it, with no barrier.
  constexpr bool starts_freely() const {
    return raw_input.transfer == Transfer::tma && !transposes_input() &&
           (weight_gradient ? raw_output.transfer == Transfer::tma && !transposes_output()
                            : output_slots() == 2 || transposes_output());
  }

  /// Planes that a step in depth adds to the window.
  constexpr int advance() const { return min(depth.stride, depth.reach()); }
  /// The ring that loads land in. It holds the window too, unless that has a transposed ring of its own.
  constexpr int input_slots() const {
    return transposes_input() ? max(1, prefetch * advance()) : depth.reach() + prefetch * advance();
  }
  /// A result is transposed into the window's oldest plane, if that is free by then.
  constexpr bool recycles_plane() const {
    return transposes_input() && transposes_output() && depth.phases == 1 && raw_output.bytes() <= input.bytes();
  }
  constexpr int output_slots() const {
    if (!weight_gradient) return recycles_plane() ? 0 : output_buffers;
    return transposes_input() ? max(1, prefetch) + !transposes_output() : prefetch + 1;
  }

  constexpr ChannelSumsShape channel_sums() const {
    const int run = output.planar ? width.positions : output.width();
    const int vector = min(run & -run, output.planar ? output.pack() : 4 / output.element());
    const int units = run / vector * (output.planar ? output.width() : 1);
    return {vector, output.planar ? 1 : vector, run / vector, units, max(threads / units, 1)};
  }

  // Shared memory: barriers, 16 bytes of zeros, the raw rings, what is transposed, then whatever the
  // kernel adds.
  constexpr int zeros_at() const { return round_up(8 * input_slots(), 16); }
  constexpr int raw_inputs_at() const { return round_up(zeros_at() + 16, 128); }
  constexpr int raw_outputs_at() const { return raw_inputs_at() + input_slots() * raw_input.bytes(); }
  constexpr int inputs_at() const { return raw_outputs_at() + output_slots() * raw_output.bytes(); }
  constexpr int output_at() const { return inputs_at() + transposes_input() * depth.reach() * input.bytes(); }
  constexpr int end() const { return output_at() + transposes_output() * output.bytes(); }
};

struct WindowArguments {
  TensorMap input_map;
  TensorMap output_map;
  TensorArguments input;
  TensorArguments output;
  TensorArguments filter;
  float* partial_sums;  // weight gradient: (part, K, taps, C of a group)
  float* bias_sums;     // (part, K); null unless the bias gradient is wanted too
  int bias_sums_at;     // in shared memory
  Place output_sizes;   // `output` may be flattened; these never are
  Place start;          // of the first tile's window in the input
  Divider channel_blocks;
  Divider depth_tiles;
  Divider width_tiles;
  Divider height_tiles;
  int tiles_in_part;  // a block takes one part of the tiles, for one block of channels
  int longer_parts;   // this many parts have one tile more
  EpilogueArguments epilogue;
  PerAxis<i64> d_strides[max_terms];  // elements
};

}  // namespace convolt::tile
