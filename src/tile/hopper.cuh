// The instructions that only sm_90a has, or that only its warp-specialised kernels use; or the simulator's models.
#pragma once

#include "tile/isa.cuh"

#if defined(CONVOLT_SIMULATOR)
#include "runtime/simulator/hopper.cuh"
#else
#include "tile/isa/hopper.cuh"
#endif

namespace convolt::tile {

/// Moves wgmma's descriptor by `offset` times 16 bytes. Its address is in its low word, which never carries.
CONVOLT_INLINE u64 shifted(u64 descriptor, int offset) {
  return descriptor >> 32 << 32 | static_cast<u32>(descriptor + offset);
}

}  // namespace convolt::tile
