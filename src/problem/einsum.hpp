// Reads a two-operand einsum equation against its operands' sizes.
#pragma once

#include <array>
#include <map>
#include <string>

#include "convolt/tensor.hpp"

namespace convolt {

struct Einsum {
  /// An index for each axis of a, of b and of the output. An ellipsis is spelled out in letters that were free.
  std::array<std::string, 3> indices;
  /// An axis of size 1 broadcasts to its index's extent.
  std::map<char, std::int64_t> extents;
};

/// NumPy's rules, as PyTorch extends them. Throws InvalidArgument, naming the index where there is one.
Einsum parse_einsum(std::string_view equation, const Dims& a, const Dims& b);

}  // namespace convolt
