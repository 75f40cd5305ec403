// Adds up each channel of one box after another: the bias gradient, from the dy that a weight gradient has brought.
#pragma once

#include "tile/numeric.cuh"
#include "tile/window/window_shape.cuh"

namespace convolt::tile {

/// Each thread keeps its sums in shared memory, so none holds a register from one tile to the next.
template <WindowShape shape>
class ChannelSums {
 public:
  explicit CONVOLT_INLINE ChannelSums(u8* memory) : sums_(reinterpret_cast<Sums*>(memory)) {}

  CONVOLT_INLINE void clear() const {
    CONVOLT_NO_UNROLL
    for (u32 cell = thread_index(); cell < how.cells(); cell += shape.threads) store(sums_ + cell, Sums{});
  }

  CONVOLT_INLINE void add(const u8* dy) const {
    constexpr int lines = box.planar ? box.lines() : box.pixels();
    constexpr int line_bytes = box.planar ? box.row_bytes() : box.pitch;
    constexpr int batch = min(ceil_div(lines, how.lanes), box.planar ? 1 : 4);
    CONVOLT_NO_UNROLL
    for (u32 cell = thread_index(); cell < how.cells(); cell += shape.threads) {
      const u32 unit = cell % how.units;
      const u8* first = dy + unit / how.in_run * box.pitch + unit % how.in_run * how.vector * box.element();
      Sums sums{};
      CONVOLT_NO_UNROLL
      for (int line = cell / how.units; line < lines; line += batch * how.lanes) {
        CONVOLT_UNROLL
        for (int turn = 0; turn < batch; ++turn) {
          const int at = line + turn * how.lanes;
          if (lines % (batch * how.lanes) == 0 || at < lines)
            join(sums, load_widened<box.dtype, how.vector>(first + at * line_bytes));
        }
      }
      join(sums, load<Sums>(sums_ + cell));
      store(sums_ + cell, sums);
    }
  }

  /// After a barrier, writes the totals of the first `channels`.
  CONVOLT_INLINE void finish(float* totals, int channels) const {
    constexpr int in_slot = box.planar ? how.in_run : 1;
    const auto* sums = reinterpret_cast<const float*>(sums_);
    CONVOLT_NO_UNROLL
    for (int slot = thread_index(); slot < box.width(); slot += shape.threads) {
      float total = 0;
      CONVOLT_NO_UNROLL
      for (u32 index = 0; index < how.lanes * in_slot; ++index)
        total += load<float>(sums + (index / in_slot * box.width() + slot) * in_slot + index % in_slot);
      if (box.holds_channel(slot) && box.channel_of(slot) < channels) store(totals + box.channel_of(slot), total);
    }
    sync_block();
  }

 private:
  static constexpr BoxShape box = shape.output;
  static constexpr ChannelSumsShape how = shape.channel_sums();
  using Sums = Vector<float, how.channels>;

  template <int count>
  static CONVOLT_INLINE void join(Sums& sums, const Vector<float, count>& values) {
    CONVOLT_UNROLL
    for (int index = 0; index < count; ++index) sums[index % how.channels] += values[index];
  }

  Sums* sums_;
};

}  // namespace convolt::tile
