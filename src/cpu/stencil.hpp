// The direct way to a depthwise convolution, whose few products cannot pay for tables and blocks.
#pragma once

#include "convolt/algorithms/cpu.hpp"
#include "families/family.hpp"
#include "problem/lowering.hpp"

namespace convolt::cpu {

/// For an algorithm whose instructions this processor has.
Estimate estimate_stencil(const LoweredConv& conv, const CpuAlgorithm& algorithm, const Chip& chip);
HostCall stencil_call(const LoweredConv& conv, const CpuAlgorithm& algorithm);

}  // namespace convolt::cpu
