// Turns a planar box into a channels-last one, or back, within shared memory.
#pragma once

#include "tile/atom.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

/// Columns that only the planar box has are read from `zeros`, or written to the 16 bytes after them.
template <BoxShape from, BoxShape to, int threads>
class BoxTranspose {
 public:
  static CONVOLT_INLINE void run(const u8* source, u8* destination, u8* zeros) {
    if constexpr (from.element() == 2 && target.vendor == Vendor::nvidia) {
      by_matrices(source, destination, zeros);
    } else {
      by_elements(source, destination, zeros);
    }
  }

 private:
  static constexpr BoxShape planar = from.planar ? from : to;
  static constexpr int pack = from.pack();
  static constexpr int columns = round_up(planar.columns, pack);  // the planar box's pitch has room for these
  static constexpr int lines = from.lines();

  /// Walks down the lines of a box, unless it has no such column.
  template <class Byte>
  struct Cursor {
    Byte* address;
    int stride;

    CONVOLT_INLINE Byte* operator[](int line) const { return address + line * stride; }
  };

  /// `along` counts in the source's contiguous direction and `across` in the destination's.
  template <BoxShape box, class Byte>
  static CONVOLT_INLINE Cursor<Byte> cursor(Byte* memory, Byte* otherwise, int along, int across) {
    const int column = (from.planar ? along : across) - (box.planar ? 0 : planar.lead);
    const bool exists = box.planar || box.columns == columns || inside(column, box.columns);
    return {exists ? memory + box.offset(0, 0, column, from.planar ? across : along) : otherwise,
            exists ? box.row_bytes() : 0};
  }

  static constexpr int along_extent = from.planar ? columns : planar.width();
  static constexpr int across_packs = (from.planar ? planar.width() : columns) / pack;

  /// A wave turns 8 x 8 elements of four lines at a time.
  static CONVOLT_INLINE void by_matrices(const u8* source, u8* destination, u8* zeros) {
    constexpr int squares = along_extent / 8 * across_packs;
    constexpr int waves = threads / wave_size;
    constexpr int quads = ceil_div(lines, 4);
    constexpr int share = min(ceil_div(quads, ceil_div(waves, squares)), 4);  // quads that a wave takes in one turn
    const int lane = lane_index();
    CONVOLT_NO_UNROLL
    for (u32 turn = wave_index(); turn < squares * ceil_div(quads, share); turn += waves) {
      const int along = turn % (along_extent / 8) * 8;
      const int across = turn / (along_extent / 8) % across_packs * 8;
      const int first = turn / squares * share * 4;
      const auto in = cursor<from, const u8>(source, zeros, along, across + lane % 8);
      const auto out = cursor<to>(destination, zeros + 16, along + lane / 4, across);
      Vector<u32, 4> words[share];
      CONVOLT_UNROLL
      for (int quad = 0; quad < share; ++quad) {
        const int line = first + 4 * quad + lane / 8;
        words[quad] = ldmatrix<4, true>(in[lines % (4 * share) == 0 ? line : min(line, lines - 1)]);
      }
      CONVOLT_UNROLL
      for (int line = 0; line < 4 * share; ++line) {
        if (lines % (4 * share) == 0 || first + line < lines)
          store(out[first + line] + lane % 4 * 4, words[line / 4][line % 4]);
      }
    }
  }

  /// A thread gathers a pack of each of several lines.
  static CONVOLT_INLINE void by_elements(const u8* source, u8* destination, u8* zeros) {
    constexpr int in_line = along_extent * across_packs;
    constexpr int share = min(ceil_div(lines, ceil_div(threads, in_line)), 4);
    CONVOLT_NO_UNROLL
    for (u32 turn = thread_index(); turn < in_line * ceil_div(lines, share); turn += threads) {
      const int along = turn % along_extent;
      const int across = turn / along_extent % across_packs * pack;
      const int first = turn / in_line * share;
      u32 values[share][pack];
      CONVOLT_UNROLL
      for (int index = 0; index < share * pack; ++index) {
        const auto in = cursor<from, const u8>(source, zeros, along, across + index % pack);
        values[index / pack][index % pack] = load<If<pack == 8, u16, u32>>(in[min(first + index / pack, lines - 1)]);
      }
      const auto out = cursor<to>(destination, zeros + 16, along, across);
      CONVOLT_UNROLL
      for (int line = 0; line < share; ++line) {
        if (first + line < lines) store(out[first + line], packed<from.element()>(values[line]));
      }
    }
  }
};

}  // namespace convolt::tile
