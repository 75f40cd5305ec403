// The copy engine of sm_90 and later, and the barriers that count its bytes.
#pragma once

#include "tile/isa/ptx.cuh"

namespace convolt::tile {

/// A barrier is 8 bytes of shared memory. Follow its initialisation with `fence_async_proxy` and `sync_block`.
CONVOLT_INLINE void barrier_init(void* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}
CONVOLT_INLINE void barrier_arrive(void* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}
/// Arrives, and makes the current phase wait for `bytes` more from the copy engine.
CONVOLT_INLINE void barrier_arrive_expecting(void* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}
/// Waits until the phase with this parity is complete. The first phase has parity 0.
CONVOLT_INLINE void barrier_wait(void* barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Orders this thread's ordinary writes to shared memory before later accesses by the copy engine or wgmma.
CONVOLT_INLINE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

CONVOLT_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Starts to copy a rank-5 map's box at `at` to shared memory (aligned to 128 bytes), with zeros outside the tensor.
CONVOLT_INLINE void tma_load(void* shared, const TensorMap& map, const Vector<int, 5>& at, void* barrier) {
#define CONVOLT_TMA_LOAD(space)                                                                                 \
  asm volatile(                                                                                                 \
      "cp.async.bulk.tensor.5d.shared::" space                                                                  \
      ".global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4,%5,%6,%7}], [%2];" ::"r"(shared_address(shared)), \
      "l"(&map), "r"(shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])       \
      : "memory")
  // On sm_120 the cluster's form becomes a call; the block's is newer than some of sm_90's compilers.
  if constexpr (target.version < 120) CONVOLT_TMA_LOAD("cluster");
  if constexpr (target.version >= 120) CONVOLT_TMA_LOAD("cta");
#undef CONVOLT_TMA_LOAD
}

/// Starts to copy shared memory to the part of the box at `at` that lies inside the tensor.
CONVOLT_INLINE void tma_store(const TensorMap& map, const Vector<int, 5>& at, const void* shared) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2,%3,%4,%5,%6}], [%1];" ::"l"(&map),
               "r"(shared_address(shared)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
               : "memory");
}
CONVOLT_INLINE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;"); }
/// Waits until at most `pending` of this thread's committed groups of stores are still reading shared memory.
template <int pending>
CONVOLT_INLINE void wait_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

}  // namespace convolt::tile
