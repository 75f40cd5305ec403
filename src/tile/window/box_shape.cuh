// A box: the part of one plane of an activation that a block keeps in shared memory.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

/// How a box travels between global and shared memory.
enum class Transfer {
  tma,      // the copy engine
  vectors,  // along the axis that is contiguous in both; with vectors of one element, any strides at all
};

/// In shared memory a box is (image, row, column, channel), or if `planar` (image, row, channel, column).
struct BoxShape {
  DataType dtype;
  int planar;
  int images;
  int rows;
  int columns;
  int lead;      // planar: columns before the first that is wanted, to align vectors; negative if it omits padding
  int row_step;  // distance in the tensor between neighbours in the box
  int column_step;
  int segments;          // runs of channels, such as merged groups
  int segment_channels;  // of the tensor, in each
  int segment_width;     // in shared memory, where zeros follow them
  int pitch;             // bytes from one contiguous run to the next
  int row_padding;       // bytes
  Transfer transfer;
  int clipped;        // TMA: the map holds one box's channels, so that the padding after them touches no memory
  int vector;         // elements in one global access
  int pixel_columns;  // where a tensor of few, packed channels is taken as one wide channel: how many there are
  int folded_taps;    // if not 0, a pixel's slots are gathered from this many taps along the width of a planar box
  int folded_dilation;

  constexpr int element() const { return size_of(dtype); }
  constexpr int pack() const { return 16 / element(); }
  constexpr int width() const { return segments * segment_width; }
  constexpr int channels() const { return segments * segment_channels; }
  constexpr int lines() const { return images * rows; }
  constexpr int pixels() const { return lines() * columns; }
  constexpr int run() const { return planar ? columns : width(); }
  constexpr int runs() const { return planar ? width() : columns; }
  constexpr int row_bytes() const { return runs() * pitch + row_padding; }
  constexpr int bytes() const { return round_up(lines() * row_bytes(), 128); }
  /// Whether a load keeps its thread waiting.
  constexpr bool blocks() const { return transfer == Transfer::vectors && vector * element() < 4; }
  /// Whether lanes cover a channel's short rows, which are neighbours in memory, before they go on to the next channel.
  constexpr bool short_rows() const {
    return planar && columns * element() <= 160 && width() >= 8 && (segments == 1 || segment_channels == segment_width);
  }

  /// `slot` is a channel's place in shared memory.
  constexpr int offset(int image, int row, int column, int slot) const {
    return (image * rows + row) * row_bytes() +
           (planar ? slot * pitch + column * element() : column * pitch + slot * element());
  }
  constexpr bool holds_channel(int slot) const {
    return segment_channels == segment_width || slot % segment_width < segment_channels;
  }
  constexpr int channel_of(int slot) const {
    return segment_channels == segment_width ? slot : slot / segment_width * segment_channels + slot % segment_width;
  }
};

/// A value for each axis of an activation. For a filter, `image` is the output channel and the spatial axes are taps.
template <class T>
struct PerAxis {
  T channel;
  T column;
  T row;
  T plane;
  T image;
};
using Place = PerAxis<int>;

constexpr i64 offset_of(const Place& at, const PerAxis<i64>& strides) {
  return at.channel * strides.channel + at.column * strides.column + at.row * strides.row + at.plane * strides.plane +
         at.image * strides.image;
}

struct TensorArguments {
  u8* data;
  Place sizes;
  PerAxis<i64> strides;  // bytes
};

}  // namespace convolt::tile
