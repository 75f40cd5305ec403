// The choices that all families which keep their input on chip have in common.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

/// What one block computes at a time. Rows and columns count output pixels; in a strided backward pass, groups of one
/// pixel from each phase.
struct WindowTile {
  int images = 1;
  int rows = 8;
  int columns = 16;
  int interleaved_axes = 0;  // dilation is taken as undilated problems in turn: along height (1), and width too (2)
  int prefetch = 1;          // tiles that are loaded ahead
  int output_buffers = 1;    // with two, a tile is stored while the next is computed
  bool tma = false;          // moves with the copy engine whichever tensors it can address

  static constexpr void fields(auto& self, auto&& visit) {
    visit("images", self.images);
    visit("rows", self.rows);
    visit("columns", self.columns);
    visit("interleaved_axes", self.interleaved_axes);
    visit("prefetch", self.prefetch);
    visit("output_buffers", self.output_buffers);
    visit("tma", self.tma);
  }

  friend constexpr bool operator==(const WindowTile&, const WindowTile&) = default;
};

constexpr bool within(std::int64_t value, std::int64_t low, std::int64_t high) { return low <= value && value <= high; }

constexpr Rule broken_rule(const Signature& signature, const WindowTile& tile, int threads) {
  if (!within(tile.images, 1, 64) || !within(tile.rows, 1, 128) || !within(tile.columns, 1, 1024)) {
    return "a tile has up to 64 images, 128 rows and 1024 columns";
  }
  if (!within(tile.prefetch, 0, 4)) return "prefetch must be 0 to 4 tiles";
  if (!within(tile.output_buffers, 1, 2)) return "there must be one output buffer or two";
  if (!within(tile.interleaved_axes, 0, 2)) return "only height and width can be interleaved";
  if (tile.tma && !signature.target.has_tma()) return "TMA needs sm_90 or later";
  if (!within(threads, 1, 1024) || threads % signature.target.wave_size() != 0) {
    return "a block must be whole waves, and at most 1024 threads";
  }
  return {};
}

}  // namespace convolt
