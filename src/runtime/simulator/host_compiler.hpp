// Kernels as shared libraries of the host.
#pragma once

#include "runtime/compiler.hpp"

namespace convolt::sim {

/// Compiles with `c++`, or the program that CONVOLT_SIM_CXX names.
std::unique_ptr<Compiler> make_host_compiler(Target target);

/// Returns the kernel's entry point.
void* load_host_binary(const Kernel& kernel, const Binary& binary);

}  // namespace convolt::sim
