// The instructions that only sm_90a has, or that only its warp-specialised kernels use; or the simulator's models.
#pragma once

#include "tile/isa.cuh"

#if defined(CONVOLT_SIMULATOR)
#include "runtime/simulator/hopper.cuh"
#else
#include "tile/isa/hopper.cuh"
#endif
