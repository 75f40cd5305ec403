// Passes operands through the workspace, in an order of axes that the pipelines read or write at full speed.
#pragma once

#include "convolt/algorithms/gemm.hpp"
#include "families/gemm/launch.hpp"

namespace convolt::gemm {

struct Repacked {
  Rule broken;
  Task task;
  std::vector<Task> before;  // copies from A to E
  std::vector<Task> after;
  double microseconds = 0;
};

/// `covers_output`: the product writes every element inside E's bounds, so all of them may be copied back.
Repacked repack(const Task& task, const GemmAlgorithm& algorithm, bool covers_output, const Chip& chip);

Launch copy_launch(const Task& copy);

}  // namespace convolt::gemm
