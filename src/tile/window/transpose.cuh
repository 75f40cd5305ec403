// Turns a planar box into a channels-last one, or back, within shared memory.
#pragma once

#include "tile/atom.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

/// A column that only the planar box has is not written, or is read from the nearest that both have. One that a planar
/// source omits is padding.
template <BoxShape from, BoxShape to, int threads>
class BoxTranspose {
 public:
  static CONVOLT_INLINE void run(const u8* source, u8* destination) {
    if constexpr (to.folded_taps > 0) {
      fold(source, destination);
    } else if constexpr (from.element() == 2 && target.vendor == Vendor::nvidia) {
      by_matrices(source, destination);
    } else {
      by_elements(source, destination);
    }
    if constexpr (from.planar && to.folded_taps == 0 && omitted > 0) clear_padding(destination);
  }

 private:
  static constexpr BoxShape planar = from.planar ? from : to;
  static constexpr int pack = from.pack();
  static constexpr int columns = round_up(planar.columns, pack);  // the planar box's pitch has room for these

  // "Along" is the source's contiguous direction, and "across" the destination's.
  static constexpr int along_extent = from.planar ? columns : planar.width();
  static constexpr int across_packs = (from.planar ? planar.width() : columns) / pack;

  static CONVOLT_INLINE int source_offset(int along, int across) {
    return from.planar ? from.offset(0, 0, along, across) : from.offset(0, 0, min(across, from.columns - 1), along);
  }
  static CONVOLT_INLINE int destination_offset(int along, int across) {
    return to.planar ? to.offset(0, 0, across, along) : to.offset(0, 0, along - from.lead, across);
  }
  static CONVOLT_INLINE bool is_wanted(int along) {
    return to.planar || (from.lead <= 0 && columns - from.lead <= to.columns) || inside(along - from.lead, to.columns);
  }

  static constexpr int omitted_before = min(max(0, -from.lead), to.columns);
  static constexpr int omitted = omitted_before + min(max(0, to.columns - (columns - from.lead)), to.columns);

  static CONVOLT_INLINE void clear_padding(u8* destination) {
    CONVOLT_NO_UNROLL
    for (u32 index = thread_index(); index < to.lines() * omitted * across_packs; index += threads) {
      const int edge = index / across_packs % omitted;
      const int column = edge < omitted_before ? edge : edge + to.columns - omitted;
      store(destination + to.offset(0, index / (across_packs * omitted), column, index % across_packs * pack),
            Vector<u32, 4>{});
    }
  }

  /// The lines of a box, cut into as many equal parts (the last may be shorter) as keep `workers` evenly busy.
  template <int pieces, int workers, int multiple, int longest>
  struct Parts {
    static constexpr int wanted =
        max(ceil_div(from.lines(), longest), pieces >= 3 * workers ? 1 : ceil_div(workers, pieces));
    static constexpr int length = min(round_up(ceil_div(from.lines(), wanted), multiple), from.lines());
    static constexpr int count = ceil_div(from.lines(), length);

    static CONVOLT_INLINE bool has(int part, int line) {
      return line < from.lines() - (count - 1) * length || part < count - 1;
    }
  };

  /// A wave turns 8 x 8 elements of four lines at a time.
  static CONVOLT_INLINE void by_matrices(const u8* source, u8* destination) {
    constexpr int squares = along_extent / 8 * across_packs;
    using Lines = Parts<squares, threads / wave_size, 4, 24>;
    const int lane = lane_index();
    CONVOLT_NO_UNROLL
    for (u32 turn = wave_index(); turn < squares * Lines::count; turn += threads / wave_size) {
      const int along = turn % (along_extent / 8) * 8;
      const int across = turn / (along_extent / 8) % across_packs * 8;
      const int part = Lines::count == 1 ? 0 : turn / squares;
      const u8* in = source + source_offset(along, across + lane % 8);
      u8* out = destination + destination_offset(along + lane / 4, across) + lane % 4 * 4 +
                part * Lines::length * to.row_bytes();
      Vector<u32, 4> words[ceil_div(Lines::length, 4)];
      CONVOLT_UNROLL
      for (int first = 0; first < Lines::length; first += 4) {
        const int line = part * Lines::length + first + lane / 8;
        const bool whole = (Lines::count - 1) * Lines::length + first + 4 <= from.lines();
        words[first / 4] = ldmatrix<4, true>(in + (whole ? line : min(line, from.lines() - 1)) * from.row_bytes());
      }
      const bool wanted = is_wanted(along + lane / 4);
      CONVOLT_UNROLL
      for (int line = 0; line < Lines::length; ++line) {
        if (wanted && Lines::has(part, line)) store(out + line * to.row_bytes(), words[line / 4][line % 4]);
      }
    }
  }

  /// A thread gathers all the taps and channels of a pixel.
  static CONVOLT_INLINE void fold(const u8* source, u8* destination) {
    constexpr bool packed_channels = from.pixel_columns > 1;
    CONVOLT_NO_UNROLL
    for (u32 pixel = thread_index(); pixel < to.pixels(); pixel += threads) {
      const u8* in = source + from.offset(0, pixel / to.columns,
                                          from.lead + pixel % to.columns * to.column_step * from.pixel_columns, 0);
      u32 values[to.width()] = {};
      CONVOLT_UNROLL
      for (int slot = 0; slot < to.folded_taps * to.segment_channels; ++slot) {
        const int column = slot / to.segment_channels * to.folded_dilation * from.pixel_columns;
        const int channel = slot % to.segment_channels;
        values[slot] = load<If<pack == 8, u16, u32>>(
            in + (packed_channels ? from.offset(0, 0, column + channel, 0) : from.offset(0, 0, column, channel)));
      }
      CONVOLT_UNROLL
      for (int slot = 0; slot < to.width(); slot += pack) {
        store(destination + to.offset(0, 0, pixel, slot), packed<from.element()>(values + slot));
      }
    }
  }

  /// A thread gathers a pack of each of several lines.
  static CONVOLT_INLINE void by_elements(const u8* source, u8* destination) {
    constexpr int in_line = along_extent * across_packs;
    using Lines = Parts<in_line, threads, 1, 24 / pack>;
    CONVOLT_NO_UNROLL
    for (u32 turn = thread_index(); turn < in_line * Lines::count; turn += threads) {
      const int along = turn % along_extent;
      const int across = turn / along_extent % across_packs * pack;
      const int part = turn / in_line;
      if (!is_wanted(along)) continue;
      u32 values[Lines::length][pack];
      CONVOLT_UNROLL
      for (int index = 0; index < Lines::length * pack; ++index) {
        const u8* in = source + source_offset(along, across + index % pack) +
                       (part * Lines::length + index / pack) * from.row_bytes();
        values[index / pack][index % pack] = Lines::has(part, index / pack) ? load<If<pack == 8, u16, u32>>(in) : 0;
      }
      u8* out = destination + destination_offset(along, across) + part * Lines::length * to.row_bytes();
      CONVOLT_UNROLL
      for (int line = 0; line < Lines::length; ++line) {
        if (Lines::has(part, line)) store(out + line * to.row_bytes(), packed<from.element()>(values[line]));
      }
    }
  }
};

}  // namespace convolt::tile
