// Batch, group and instance normalisation, and bias gradients, on the CPU.
#pragma once

#include "convolt/algorithms/cpu.hpp"
#include "problem/norm_lowering.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt::cpu {

/// For an algorithm whose instructions this processor has.
HostCall normalisation(const LoweredNorm& norm, const CpuAlgorithm& algorithm, const Chip& chip);

}  // namespace convolt::cpu
