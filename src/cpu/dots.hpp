// The way to a product that uses each element of its larger input once, such as a matrix times a vector.
#pragma once

#include "cpu/product.hpp"
#include "families/family.hpp"

namespace convolt::cpu {

/// For an algorithm whose instructions this processor has.
Estimate estimate_dots(const Product& product, const CpuAlgorithm& algorithm, const Chip& chip);
HostCall dots_call(const Product& product, const CpuAlgorithm& algorithm);

}  // namespace convolt::cpu
