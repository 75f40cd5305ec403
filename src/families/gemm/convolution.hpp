// Each pass of a convolution as descriptors for the universal GEMM.
#pragma once

#include "convolt/gemm.hpp"
#include "problem/lowering.hpp"

namespace convolt::gemm {

struct ConvGemm {
  GemmProblem problem;
  std::array<int, 3> operands;  // the convolution's operand that is A, that is B, and that is E
};

/// One product, or a few that write disjoint parts of the result.
std::vector<ConvGemm> as_gemms(const LoweredConv& conv);

}  // namespace convolt::gemm
