// The choices of the `patch` family, and the rules that they must keep.
#pragma once

#include "convolt/algorithms/window.hpp"

namespace convolt {

/// Convolution on the matrix units with the input patch on chip, for groups and layers of few channels.
struct PatchAlgorithm {
  static constexpr std::string_view family = "patch";

  WindowTile tile;
  int merged_groups = 1;       // neighbouring groups that share one instruction
  int segments = 1;            // merged groups in a block
  int output_splits = 1;       // blocks that divide one group's output channels
  bool folded = false;         // the taps along the width count as channels
  bool packed_phases = false;  // backward data: the stride phases of a plane count as channels
  int threads = 128;
  int wave_rows = 4;     // rows of the tile that a wave takes at a time
  int wave_atoms = 1;    // runs of 16 columns that it takes; for a weight gradient, of 16 taps and channels
  int wave_outputs = 8;  // output channels that it takes

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    WindowTile::fields(self.tile, visit);
    visit("merged_groups", self.merged_groups);
    visit("segments", self.segments);
    visit("output_splits", self.output_splits);
    visit("folded", self.folded);
    visit("packed_phases", self.packed_phases);
    visit("threads", self.threads);
    visit("wave_rows", self.wave_rows);
    visit("wave_atoms", self.wave_atoms);
    visit("wave_outputs", self.wave_outputs);
  }

  friend constexpr bool operator==(const PatchAlgorithm&, const PatchAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const PatchAlgorithm& algorithm) {
  if (const Rule rule = broken_rule(signature, algorithm.tile, algorithm.threads)) return rule;
  if (!within(algorithm.merged_groups, 1, 64) || !within(algorithm.segments, 1, 32)) {
    return "a block has up to 32 segments of up to 64 groups";
  }
  const bool backward = signature.pass == Pass::backward_data;
  const std::int64_t outputs = backward ? signature.group_inputs : signature.group_outputs;
  const bool one_group = algorithm.merged_groups * algorithm.segments == 1;
  if (algorithm.output_splits < 1 || outputs % algorithm.output_splits != 0 ||
      (algorithm.output_splits > 1 && !one_group)) {
    return "output splits must divide the channels of a lone group";
  }
  if (algorithm.folded && (backward || !one_group || signature.group_inputs * signature.filter[2] > 64)) {
    return "folding takes up to 64 taps and channels of one group of x";
  }
  if (algorithm.packed_phases && (!backward || !one_group || algorithm.output_splits > 1 ||
                                  outputs * signature.stride[1] * signature.stride[2] > algorithm.wave_outputs)) {
    return "one wave must take all the packed phases of one group of dx";
  }
  if (algorithm.wave_rows < 1 || algorithm.tile.rows % algorithm.wave_rows != 0) {
    return "a wave's rows must divide the tile's";
  }
  if (!within(algorithm.wave_atoms, 1, 8) || !within(algorithm.wave_outputs, 1, 128) ||
      algorithm.wave_outputs % atom_shape(signature.target, signature.dtype).n != 0) {
    return "a wave takes whole atoms, up to 8 by 128 channels";
  }
  return {};
}

}  // namespace convolt
