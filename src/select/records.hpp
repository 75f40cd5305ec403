// Tuning records: the algorithms that `convolt tune` measured to be fastest.
#pragma once

#include <optional>

#include "convolt/algorithm.hpp"
#include "convolt/problem.hpp"
#include "runtime/chip.hpp"

namespace convolt {

/// Never throws: a record that cannot be read is no record.
std::optional<Algorithm> recorded_algorithm(const Problem& problem, const Chip& chip);

/// Replaces the record of this problem and its like. False if the cache folder would not take it.
bool record_algorithm(const Problem& problem, const Chip& chip, const Algorithm& algorithm);

}  // namespace convolt
