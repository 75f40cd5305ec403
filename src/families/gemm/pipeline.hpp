// What the family asks of a pipeline.
#pragma once

#include <algorithm>

#include "families/gemm/launch.hpp"

namespace convolt::gemm {

/// One pipeline's view of a task whose operands are already repacked and swapped.
class Planner {
 public:
  virtual ~Planner() = default;

  /// The algorithms worth estimating: `base` with the pipeline's own fields filled in.
  virtual std::vector<GemmAlgorithm> variations(const GemmAlgorithm& base) const = 0;
  virtual Estimate estimate(const GemmAlgorithm& algorithm) const = 0;
  virtual void append_to(Program& program, const GemmAlgorithm& algorithm) const = 0;
};

std::unique_ptr<Planner> portable_planner(Task task, const Chip& chip, bool general);
std::unique_ptr<Planner> hopper_planner(Task task, const Chip& chip);

/// The fewest splits that keep each sum of the matrix units within the chip's longest chain.
inline std::int64_t least_splits(const Task& task, const Chip& chip) {
  return has_matrix_cores(chip.target, task.form.dtype) ? tile::ceil_div(extent(task.form.k), chip.longest_chain) : 1;
}

/// The splits worth trying when `slots` tiles run at once: none, and those that fill the chip once or twice,
/// or as often as it takes to make the `least` that a long reduction needs.
inline std::vector<int> split_choices(std::int64_t tiles, std::int64_t steps, std::int64_t slots, std::int64_t least) {
  std::vector<int> choices{1};
  const std::int64_t fewest = least > 1 ? tile::ceil_div(least * tiles, slots) : 1;
  for (const std::int64_t rounds : {fewest, fewest + 1}) {
    const std::int64_t most = std::min({rounds * slots / tiles, steps / 4, std::int64_t{4096}});
    const auto splits = static_cast<int>(most < 2 ? 1 : tile::ceil_div(steps, tile::ceil_div(steps, most)));
    if (splits > choices.back() && (choices.back() < least || tiles * choices.back() * 10 < slots * 9))
      choices.push_back(splits);
  }
  return choices;
}

}  // namespace convolt::gemm
