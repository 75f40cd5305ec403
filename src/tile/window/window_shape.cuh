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

struct WindowShape {
  WindowAxis depth;  // a tile has one position in depth, and a block walks along it
  WindowAxis height;
  WindowAxis width;
  BoxShape input;
  BoxShape output;  // for a weight gradient this is dy, which is read
  FilterShape filter;
  int weight_gradient;
  int output_splits;  // blocks that share their input channels and divide the output's
  int prefetch;       // tiles that are loaded ahead
  int threads;
  EpilogueShape epilogue;
  int per_channel_terms;  // a bit for each D operand that varies with the channel alone

  /// Planes that a step in depth adds to the window.
  constexpr int advance() const { return min(depth.stride, depth.reach()); }
  constexpr int input_slots() const { return depth.reach() + prefetch * advance(); }
  constexpr int output_slots() const { return weight_gradient ? prefetch + 1 : 1; }
  constexpr bool uses_tma() const { return input.transfer == Transfer::tma || output.transfer == Transfer::tma; }

  // Shared memory: barriers, 16 spare bytes, the input's ring, the output's, then whatever the kernel adds.
  constexpr int spare_at() const { return round_up(8 * input_slots(), 16); }
  constexpr int inputs_at() const { return round_up(spare_at() + 16, 128); }
  constexpr int outputs_at() const { return inputs_at() + input_slots() * input.bytes(); }
  constexpr int end() const { return outputs_at() + output_slots() * output.bytes(); }
};

struct WindowArguments {
  TensorMap input_map;
  TensorMap output_map;
  TensorArguments input;
  TensorArguments output;
  TensorArguments filter;
  float* partial_sums;  // weight gradient: (part, K, taps, C of a group)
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
