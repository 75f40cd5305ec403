// The choices of the `banded` family, and the rules that they must keep.
#pragma once

#include "convolt/algorithms/window.hpp"

namespace convolt {

/// Depthwise convolution on the matrix units, with each row of the filter as a banded matrix.
struct BandedAlgorithm {
  static constexpr std::string_view family = "banded";

  WindowTile tile;
  int channels = 16;  // of a block
  int threads = 256;
  int wave_rows = 4;  // rows of the tile that share their fragments of input

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    WindowTile::fields(self.tile, visit);
    visit("channels", self.channels);
    visit("threads", self.threads);
    visit("wave_rows", self.wave_rows);
  }

  friend constexpr bool operator==(const BandedAlgorithm&, const BandedAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const BandedAlgorithm& algorithm) {
  if (signature.group_inputs != 1 || signature.group_outputs != 1) return "each group must have one channel";
  if (size_of(signature.dtype) != 2) return "only for the 16-bit types";
  if (const Rule rule = broken_rule(signature, algorithm.tile, algorithm.threads)) return rule;
  if (algorithm.tile.interleaved_axes > 1) return "dilation along the width is part of the band";
  if (!within(algorithm.channels, 1, 128)) return "a block has up to 128 channels";
  if (algorithm.tile.columns % atom_shape(signature.target, signature.dtype).n != 0) {
    return "a tile's columns must be whole atoms";
  }
  if (!within(algorithm.wave_rows, 1, 16) || algorithm.tile.rows % algorithm.wave_rows != 0) {
    return "a wave's rows, up to 16, must divide the tile's";
  }
  return {};
}

}  // namespace convolt
