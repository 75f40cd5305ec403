// Tuning records: the algorithms that `convolt tune` measured to be fastest.
#pragma once

#include <optional>

#include "convolt/algorithm.hpp"
#include "convolt/problem.hpp"
#include "runtime/chip.hpp"

namespace convolt {

/// Never throws: a record that cannot be read is no record.
std::optional<Algorithm> recorded_algorithm(const Problem& problem, const Chip& chip);

}  // namespace convolt
