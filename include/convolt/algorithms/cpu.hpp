// The choices of the `cpu` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

/// Each includes those before it. The baseline is SSSE3 or NEON.
enum class InstructionSet { baseline, avx2, avx512, avx512_bf16 };
constexpr auto enumerators(InstructionSet) { return spelled("baseline", "avx2", "avx512", "avx512_bf16"); }

/// What the lanes of a vector run along. In a forward convolution, columns are output channels and rows are pixels.
/// Steps are those of the reduction.
enum class Lanes { columns, groups, rows, steps };
constexpr auto enumerators(Lanes) { return spelled("columns", "groups", "rows", "steps"); }

/// A normalisation uses `instructions` and `block_kib` alone.
struct CpuAlgorithm {
  static constexpr std::string_view family = "cpu";

  InstructionSet instructions = InstructionSet::baseline;
  Lanes lanes = Lanes::columns;
  bool swapped = false;  // the two inputs trade places, and so do rows and columns
  int block_kib = 512;   // what one thread works on at a time
  int splits = 1;        // parts of the reduction that are summed apart, in the workspace
  bool direct = false;   // a depthwise stencil, which heeds only the instructions and the splits
  bool phased = false;   // backward data with a long stride, as a few products whose columns are the stride's phases

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    visit("instructions", self.instructions);
    visit("lanes", self.lanes);
    visit("swapped", self.swapped);
    visit("block_kib", self.block_kib);
    visit("splits", self.splits);
    visit("direct", self.direct);
    visit("phased", self.phased);
  }

  friend constexpr bool operator==(const CpuAlgorithm&, const CpuAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const CpuAlgorithm& algorithm) {
  if (signature.target.is_gpu()) return "the device must be the CPU";
  if (algorithm.block_kib < 1 || algorithm.block_kib > 16384) return "block_kib must be from 1 to 16384";
  if (algorithm.splits < 1 || algorithm.splits > 1024) return "splits must be from 1 to 1024";
  return {};
}

}  // namespace convolt
