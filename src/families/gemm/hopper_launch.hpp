// Turns a Hopper layout into kernel arguments.
#pragma once

#include "families/gemm/hopper_layout.hpp"
#include "families/gemm/launch.hpp"

namespace convolt::gemm {

/// Everything about one algorithm on one task.
struct HopperPlan {
  HopperLayout layout;
  tile::gemm::HopperShape shape{};
  Tiling tiling{};
  std::optional<Dimensions> stores;         // if the copy engine makes them
  std::vector<const FormAxis*> overshoots;  // otherwise, the axes that need one more bound on E
  int staged_units = 0;

  std::int64_t tiles(const GemmForm& form) const;
  /// Of the summed input: the warpgroups, over all tiles, that see any one of its lines.
  std::int64_t sharers() const;
  /// The bytes of workspace that the parts of its sums take.
  std::int64_t line_sums_bytes(const Task& task) const;
  /// Of shared memory, all but the rings.
  int output_bytes() const;
};

/// `workspace` is all that the plan takes. The parts of any line sums end it.
void append_hopper(Program& program, const Task& task, const HopperPlan& plan, std::size_t workspace, const Chip& chip);

}  // namespace convolt::gemm
