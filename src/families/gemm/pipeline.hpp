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

/// The splits worth trying when `slots` tiles run at once: none, and those that fill the chip once or twice.
inline std::vector<int> split_choices(std::int64_t tiles, std::int64_t steps, std::int64_t slots) {
  std::vector<int> choices{1};
  for (const int rounds : {1, 2}) {
    const std::int64_t most = std::min({rounds * slots / tiles, steps / 4, std::int64_t{4096}});
    const auto splits = static_cast<int>(most < 2 ? 1 : tile::ceil_div(steps, tile::ceil_div(steps, most)));
    if (splits > choices.back() && tiles * choices.back() * 10 < slots * 9) choices.push_back(splits);
  }
  return choices;
}

}  // namespace convolt::gemm
