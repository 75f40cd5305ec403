// The data that a check runs on.
#pragma once

#include "check/expectation.hpp"

namespace convolt {

/// For each operand, the one whose memory it uses.
std::vector<int> homes_of(const std::vector<Operand>& operands, bool in_place);

/// A pseudo-random pattern for each operand that is read, and poison for the others.
reference::Inputs make_inputs(const Problem& problem, const std::vector<int>& homes, const CheckOptions& options);

/// Numbers a view's elements in the order of memory.
class MemoryOrder {
 public:
  explicit MemoryOrder(const View& view);

  Dims coordinates(std::int64_t index) const;
  /// The indices of the view's corners, over its five fastest axes.
  std::vector<std::int64_t> corners() const;

 private:
  Dims sizes_;
  std::vector<std::size_t> axes_;  // those longer than 1, fastest first
};

}  // namespace convolt
