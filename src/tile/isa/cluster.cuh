// Clusters, from sm_90 on: blocks that run together and can read each other's shared memory.
#pragma once

#include "tile/isa.cuh"

namespace convolt::tile {

#if defined(CONVOLT_SIMULATOR) || defined(__HIPCC_RTC__)

void sync_cluster();
void copy_from_block(int rank, const void* shared, void* value, int bytes);

template <class T>
T load_from_block(int rank, const void* shared) {
  T value;
  copy_from_block(rank, shared, &value, sizeof(T));
  return value;
}

#else

CONVOLT_INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

/// Loads from the same place in the shared memory of another block, which must not have ended.
template <class T>
CONVOLT_INLINE T load_from_block(int rank, const void* shared) {
  const void* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return load<T>(remote);
}

#endif

}  // namespace convolt::tile
