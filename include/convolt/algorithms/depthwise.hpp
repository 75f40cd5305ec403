// The choices of the `depthwise` family, and the rules that they must keep.
#pragma once

#include "convolt/algorithms/window.hpp"

namespace convolt {

/// Depthwise convolution on the vector units.
struct DepthwiseAlgorithm {
  static constexpr std::string_view family = "depthwise";

  WindowTile tile;
  int channels = 32;  // of a block
  int threads = 128;
  int thread_channels = 2;  // what a thread computes at a time
  int thread_rows = 4;
  int thread_columns = 4;
  bool row_by_row = false;  // loops over the filter's rows instead of unrolling them
  bool planar = false;      // keeps tiles channels-first on chip

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    WindowTile::fields(self.tile, visit);
    visit("channels", self.channels);
    visit("threads", self.threads);
    visit("thread_channels", self.thread_channels);
    visit("thread_rows", self.thread_rows);
    visit("thread_columns", self.thread_columns);
    visit("row_by_row", self.row_by_row);
    visit("planar", self.planar);
  }

  friend constexpr bool operator==(const DepthwiseAlgorithm&, const DepthwiseAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const DepthwiseAlgorithm& algorithm) {
  if (signature.group_inputs != 1 || signature.group_outputs != 1) return "each group must have one channel";
  if (const Rule rule = broken_rule(signature, algorithm.tile, algorithm.threads)) return rule;
  if (!within(algorithm.channels, 1, 256) || algorithm.channels * size_of(signature.dtype) % 16 != 0) {
    return "a block's channels must be up to 256, in units of 16 bytes";
  }
  if (!within(algorithm.thread_channels, 1, 2)) return "a thread takes one channel or two";
  if (algorithm.thread_rows < 1 || algorithm.tile.rows % algorithm.thread_rows != 0 || algorithm.thread_columns < 1 ||
      algorithm.tile.columns % algorithm.thread_columns != 0) {
    return "a thread's rows and columns must divide the tile's";
  }
  if (algorithm.planar &&
      (algorithm.thread_channels != 1 || algorithm.thread_columns * size_of(signature.dtype) % 16 != 0)) {
    return "a planar job is one channel, and columns in units of 16 bytes";
  }
  if (algorithm.row_by_row && signature.pass == Pass::backward_data && signature.stride[1] > 1) {
    return "the rows of a strided backward pass must be unrolled";
  }
  return {};
}

}  // namespace convolt
