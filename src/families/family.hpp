// What a family of kernels offers the selector.
#pragma once

#include <memory>
#include <vector>

#include "convolt/algorithm.hpp"
#include "convolt/problem.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt {

struct Estimate {
  Rule broken;  // a rule that depends on sizes or strides; if set, the rest means nothing
  double microseconds = 0;
  std::size_t workspace = 0;  // bytes
  bool sums_bias = false;     // it writes a weight gradient's `dbias` too; if not, the selector adds a pass that does
};

/// One family's view of one valid problem, with a non-empty output, on one chip.
template <class FamilyAlgorithm>
class Family {
 public:
  virtual ~Family() = default;

  /// The algorithms worth considering. A caller may force any other that breaks no rule.
  virtual std::vector<FamilyAlgorithm> proposals() const = 0;
  /// For an algorithm that has passed `broken_rule(signature, algorithm)`.
  virtual Estimate estimate(const FamilyAlgorithm& algorithm) const = 0;
  /// For an algorithm whose estimate names no rule.
  virtual Program build(const FamilyAlgorithm& algorithm) const = 0;
};

/// The family, or the rule that keeps it from the problem.
template <class FamilyAlgorithm>
using Opened = std::variant<Rule, std::unique_ptr<Family<FamilyAlgorithm>>>;

/// Each family defines its own instance. The arguments outlive the result.
template <class FamilyAlgorithm>
Opened<FamilyAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip);

}  // namespace convolt
