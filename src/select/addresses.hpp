// The checks that need a run's addresses.
#pragma once

#include <span>
#include <vector>

#include "convolt/problem.hpp"

namespace convolt {

/// Knows a problem's operands, and refuses addresses that are null, misaligned, or put an output over another operand.
class AddressCheck {
 public:
  explicit AddressCheck(const Problem& problem);

  void operator()(std::span<const void* const> addresses) const;

 private:
  void check_overlap(std::size_t written, std::size_t other, std::int64_t distance) const;

  std::vector<Operand> operands_;
  std::vector<std::int64_t> spans_;  // bytes
};

}  // namespace convolt
