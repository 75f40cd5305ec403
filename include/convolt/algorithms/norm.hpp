// The choices of the `norm` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

/// What a thread's vector holds: neighbouring channels of a pixel, neighbouring pixels of a channel, or neighbouring
/// elements of a sample whose planes are too small for that.
enum class NormWalk { channels, pixels, planes };
constexpr auto enumerators(NormWalk) { return spelled("channels", "pixels", "planes"); }

enum class NormSchedule {
  whole,        // one kernel, in which a block has whole statistics and keeps their data on chip
  whole_twice,  // group norm's parameter gradients come from a pass of their own, and need no workspace
  split,        // blocks share statistics, and the second pass finishes the first's partial totals
  finished      // as `split`, with a small kernel between the passes to finish them
};
constexpr auto enumerators(NormSchedule) { return spelled("whole", "whole_twice", "split", "finished"); }

struct NormAlgorithm {
  static constexpr std::string_view family = "norm";

  NormSchedule schedule = NormSchedule::whole;
  NormWalk walk = NormWalk::channels;
  int vector = 1;  // elements in one load
  int threads = 256;
  int unroll = 4;   // loads of each tensor that a thread has in flight
  int lanes = 1;    // vectors of channels side by side in a block; for `pixels`, channels
  int cluster = 1;  // `whole` and `whole_twice`: blocks that share their statistics through shared memory
  int blocks = 4;   // `split` and `finished`: the first pass's, for each multiprocessor
  int slabs = 0;    // `split` and `finished`: rounds of loads of a block in the second pass; 0 for as in the first
  bool streaming = true;

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    visit("schedule", self.schedule);
    visit("walk", self.walk);
    visit("vector", self.vector);
    visit("threads", self.threads);
    visit("unroll", self.unroll);
    visit("lanes", self.lanes);
    visit("cluster", self.cluster);
    visit("blocks", self.blocks);
    visit("slabs", self.slabs);
    visit("streaming", self.streaming);
  }

  friend constexpr bool operator==(const NormAlgorithm&, const NormAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const NormAlgorithm& algorithm) {
  const auto power_of_two = [](int value, int low, int high) {
    return value >= low && value <= high && (value & (value - 1)) == 0;
  };
  if (!signature.target.is_gpu()) return "the device must be a GPU";
  if (signature.operation != Operation::norm && signature.pass != Pass::backward_bias) {
    return "the problem must be a normalisation or a bias gradient";
  }
  if (!power_of_two(algorithm.vector, 1, 16 / size_of(signature.dtype))) {
    return "a vector must be a power of two, of 16 bytes at most";
  }
  if (!power_of_two(algorithm.threads, 64, 1024)) return "threads must be a power of two from 64 to 1024";
  if (algorithm.unroll < 1 || algorithm.unroll > 16) return "unroll must be 1 to 16";
  if (algorithm.lanes < 1 || algorithm.lanes > algorithm.threads) return "lanes must be 1 to the number of threads";
  if (!power_of_two(algorithm.cluster, 1, signature.target.has_tma() ? 8 : 1))
    return "a cluster must be 1, or from sm_90 on 2, 4 or 8";
  if (algorithm.blocks < 1 || algorithm.blocks > 256) return "blocks must be 1 to 256";
  if (algorithm.slabs < 0 || algorithm.slabs > 256) return "slabs must be 0 to 256";
  return {};
}

}  // namespace convolt
