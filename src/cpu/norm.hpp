// Batch, group and instance normalisation, and bias gradients, on the CPU.
#pragma once

#include "convolt/algorithms/cpu.hpp"
#include "problem/norm_lowering.hpp"
#include "runtime/program.hpp"

namespace convolt::cpu {

/// For an algorithm whose instructions this processor has. `threads` is how many the chip has, not how many will run.
HostCall normalisation(const LoweredNorm& norm, const CpuAlgorithm& algorithm, int threads);

}  // namespace convolt::cpu
