// The simulator: a device that runs a GPU's kernels on the host and checks every step. It is for tests.
#pragma once

#include "runtime/backend.hpp"

namespace convolt::sim {

std::unique_ptr<Backend> make_backend(Target target);

/// The chip of `sim:target`, which a test may alter (its `offset_limit`, say) before it makes a Plan.
Chip& chip(Target target);

}  // namespace convolt::sim
