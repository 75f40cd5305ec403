// wgmma, and what a pipeline around it needs: the copy engine's im2col mode, stmatrix.
#pragma once

#include "tile/isa/tma.cuh"

namespace convolt::tile {

/// Sets how many registers each thread of this warpgroup has: `more` than it had, or fewer.
template <bool more, int count>
CONVOLT_INLINE void set_registers() {
  if constexpr (more) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
  if constexpr (!more) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

/// `barrier` is from 1 to 15, and this warpgroup's own.
CONVOLT_INLINE void sync_warpgroup(int barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

/// Has no branch, which would come between one wgmma and the next.
CONVOLT_INLINE void barrier_arrive_if(bool wanted, void* barrier) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
                   shared_address(barrier)),
               "r"(int{wanted})
               : "memory");
}

/// Starts to copy a run of pixels from `at` (channel, width, height, depth, image) on, each displaced by `tap`.
/// A map of lower rank lacks the depth, and then the height.
CONVOLT_INLINE void tma_load_im2col(void* shared, const TensorMap& map, int rank, const Vector<int, 5>& at,
                                    const Vector<int, 3>& tap, void* barrier) {
#define CONVOLT_IM2COL(rank, coordinates, offsets)                                                                  \
  asm volatile("cp.async.bulk.tensor." rank                                                                         \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, " coordinates                \
               "], [%2], " offsets ";" ::"r"(shared_address(shared)),                                               \
               "l"(&map), "r"(shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), \
               "h"(static_cast<u16>(tap[0])), "h"(static_cast<u16>(tap[1])), "h"(static_cast<u16>(tap[2]))          \
               : "memory")
  if (rank == 3) CONVOLT_IM2COL("3d", "{%3,%4,%7}", "{%8}");
  if (rank == 4) CONVOLT_IM2COL("4d", "{%3,%4,%5,%7}", "{%8,%9}");
  if (rank == 5) CONVOLT_IM2COL("5d", "{%3,%4,%5,%6,%7}", "{%8,%9,%10}");
#undef CONVOLT_IM2COL
}

/// The reverse of `ldmatrix<4, transposed>`.
template <bool transposed>
CONVOLT_INLINE void stmatrix(void* row, const Vector<u32, 4>& r) {
#define CONVOLT_STMATRIX(variant)                                                                                     \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" variant ".shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)), \
               "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])                                                             \
               : "memory")
  if constexpr (transposed) CONVOLT_STMATRIX(".trans");
  if constexpr (!transposed) CONVOLT_STMATRIX("");
#undef CONVOLT_STMATRIX
}

CONVOLT_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CONVOLT_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending>
CONVOLT_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from reading sums ahead of the wait that completes them.
template <int count>
CONVOLT_INLINE void settle(Vector<float, count>& sums) {
  CONVOLT_UNROLL
  for (int sum = 0; sum < count; ++sum) asm volatile("" : "+f"(sums[sum])::"memory");
}

/// The instruction names each of its up to 128 sums, so `wgmma_source` writes the one specialisation a kernel needs.
template <DataType type, int columns>
struct Wgmma;

/// Starts `sums = A * B + (accumulate ? sums : 0)`: 64 rows, `2 * count` columns, 32 bytes of k. A warp has 16 rows.
template <DataType type, Major a_major, Major b_major, int count>
CONVOLT_INLINE void wgmma(Vector<float, count>& sums, u64 a, u64 b, bool accumulate) {
  Wgmma<type, 2 * count>::template start<a_major == Major::mn, b_major == Major::mn>(sums.values, a, b, accumulate);
}

}  // namespace convolt::tile
