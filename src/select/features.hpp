// Problems and algorithms as named numbers: all that the ranker knows of them, in training and in use.
#pragma once

#include <string>
#include <vector>

#include "convolt/algorithm.hpp"
#include "convolt/problem.hpp"
#include "runtime/chip.hpp"

namespace convolt {

/// A count is given as its logarithm. One of several kinds is `name=kind` with the value 1; the other kinds are absent.
struct Feature {
  std::string name;
  float value = 0;
};
using Features = std::vector<Feature>;

/// For a valid problem with a non-empty output. There are none unless it is a product of two tensors.
Features features_of(const Problem& problem, const Chip& chip);
Features features_of(const Algorithm& algorithm);

}  // namespace convolt
