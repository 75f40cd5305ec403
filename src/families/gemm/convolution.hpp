// Each pass of a convolution as descriptors for the universal GEMM.
#pragma once

#include "convolt/gemm.hpp"
#include "problem/lowering.hpp"

namespace convolt::gemm {

struct ConvGemm {
  GemmProblem problem;
  std::array<int, 3> operands;  // the convolution's operand that is A, that is B, and that is E
};

ConvGemm as_gemm(const LoweredConv& conv);

}  // namespace convolt::gemm
