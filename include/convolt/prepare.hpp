// Compiling kernels before they are needed.
#pragma once

#include "convolt/device.hpp"
#include "convolt/problem.hpp"

namespace convolt {

/// Starts to compile, on spare cores, the kernels that the gradients of this forward convolution or training
/// normalisation will need, and returns at once. It supposes that each gradient lies as its tensor does. This is only
/// a hint: it changes no result, reports no error, and does nothing for other problems or on the CPU.
///
/// When the calling thread ends, it waits for the kernels that have been begun, and drops the rest.
void prepare_backward(const Problem& forward, const Device& device);

}  // namespace convolt
