// NVIDIA's instructions from sm_80 on, one function each.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

/// The compiler hoists all that derives from this out of loops, even if it then spills. Such a kernel is compiled again
/// as frugal, where each call seems to give a new value.
CONVOLT_INLINE int thread_index() {
#ifdef CONVOLT_FRUGAL
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
#else
  return threadIdx.x;
#endif
}
CONVOLT_INLINE int block_index() { return blockIdx.x; }
CONVOLT_INLINE int block_count() { return gridDim.x; }
CONVOLT_INLINE void sync_block() { __syncthreads(); }
CONVOLT_INLINE void sync_wave() { __syncwarp(); }
/// A barrier that also tells every thread whether any of them passed true.
CONVOLT_INLINE bool block_any(bool vote) { return __syncthreads_or(vote); }
CONVOLT_INLINE bool wave_any(bool vote) { return __any_sync(~0U, vote); }
CONVOLT_INLINE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
/// Tells the compiler that a value is the same in every lane.
CONVOLT_INLINE int wave_uniform(int value) { return __shfl_sync(~0U, value, 0); }

/// The block's shared memory, aligned to 1024 bytes.
CONVOLT_INLINE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 memory[];
  return memory;
}
CONVOLT_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

/// Kernels reach memory through `load` and `store` alone, which is where the simulator checks them.
template <class T>
CONVOLT_INLINE T load(const void* address) {
  return *static_cast<const T*>(address);
}
template <class T>
CONVOLT_INLINE void store(void* address, const T& value) {
  *static_cast<T*>(address) = value;
}

/// Starts to copy 4, 8 or 16 bytes from global to shared memory. If not `valid`, writes zeros and reads nothing.
template <int bytes>
CONVOLT_INLINE void copy_async(void* shared, const void* global, bool valid) {
  const int read = valid ? bytes : 0;
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global), "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), "l"(global), "n"(bytes),
                 "r"(read));
  }
}
CONVOLT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }
/// Waits until at most `pending` of this thread's committed groups are still in flight.
template <int pending>
CONVOLT_INLINE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

/// Every entry point begins with this: a kernel may be launched while the one before it is still finishing.
CONVOLT_INLINE void wait_for_previous_kernel() {
  if constexpr (target.version >= 90) asm volatile("griddepcontrol.wait;" ::: "memory");
}
/// A hint that the next kernel's blocks may take their places.
CONVOLT_INLINE void allow_next_kernel() {
  if constexpr (target.version >= 90) asm volatile("griddepcontrol.launch_dependents;");
}

CONVOLT_INLINE float fma(float a, float b, float c) { return __fmaf_rn(a, b, c); }
CONVOLT_INLINE float exp(float value) { return __expf(value); }
CONVOLT_INLINE float erf(float value) { return erff(value); }
CONVOLT_INLINE float tanh(float value) { return tanhf(value); }
CONVOLT_INLINE float sqrt(float value) { return sqrtf(value); }

CONVOLT_INLINE float widen_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Two values rounded to the nearest f16 or bf16, the first in the low half.
template <DataType type>
CONVOLT_INLINE u32 narrow_pair(float low, float high) {
  u32 pair;
  if constexpr (type == DataType::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// The matrix units truncate, which would bias a long sum; this rounds to nearest.
CONVOLT_INLINE u32 round_to_tf32(u32 bits) {
  u32 rounded;
  if constexpr (target.version >= 90) {
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  } else {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
  }
  return rounded;
}

/// Loads 1, 2 or 4 matrices of 8 rows by 16 bytes. Lane `l` gives the address of row `l % 8` of matrix `l / 8`.
template <int count, bool transposed>
CONVOLT_INLINE Vector<u32, count> ldmatrix(const void* row) {
  Vector<u32, count> r;
  // clang-format off
#define CONVOLT_LDMATRIX(variant, operands, ...) \
  asm volatile("ldmatrix.sync.aligned.m8n8." variant ".shared.b16 " operands : __VA_ARGS__ : "r"(shared_address(row)))
  if constexpr (count == 1 && !transposed) CONVOLT_LDMATRIX("x1", "{%0}, [%1];", "=r"(r[0]));
  if constexpr (count == 1 && transposed) CONVOLT_LDMATRIX("x1.trans", "{%0}, [%1];", "=r"(r[0]));
  if constexpr (count == 2 && !transposed) CONVOLT_LDMATRIX("x2", "{%0,%1}, [%2];", "=r"(r[0]), "=r"(r[1]));
  if constexpr (count == 2 && transposed) CONVOLT_LDMATRIX("x2.trans", "{%0,%1}, [%2];", "=r"(r[0]), "=r"(r[1]));
  if constexpr (count == 4 && !transposed) CONVOLT_LDMATRIX("x4", "{%0,%1,%2,%3}, [%4];", "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]));
  if constexpr (count == 4 && transposed) CONVOLT_LDMATRIX("x4.trans", "{%0,%1,%2,%3}, [%4];", "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]));
#undef CONVOLT_LDMATRIX
  // clang-format on
  return r;
}

/// m16n8k16 for the 16-bit types, m16n8k8 for tf32.
template <DataType type>
CONVOLT_INLINE void mma_sync(Vector<float, 4>& c, const Vector<u32, 4>& a, const Vector<u32, 2>& b) {
#define CONVOLT_MMA(variant)                                                                   \
  asm("mma.sync.aligned." variant ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (type == DataType::f16) CONVOLT_MMA("m16n8k16.row.col.f32.f16.f16");
  if constexpr (type == DataType::bf16) CONVOLT_MMA("m16n8k16.row.col.f32.bf16.bf16");
  if constexpr (type == DataType::tf32) CONVOLT_MMA("m16n8k8.row.col.f32.tf32.tf32");
#undef CONVOLT_MMA
}

/// The same with half the k.
template <DataType type>
CONVOLT_INLINE void mma_sync(Vector<float, 4>& c, const Vector<u32, 2>& a, const Vector<u32, 1>& b) {
#define CONVOLT_MMA(variant)                                                          \
  asm("mma.sync.aligned." variant ".f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]))
  if constexpr (type == DataType::f16) CONVOLT_MMA("m16n8k8.row.col.f32.f16.f16");
  if constexpr (type == DataType::bf16) CONVOLT_MMA("m16n8k8.row.col.f32.bf16.bf16");
  if constexpr (type == DataType::tf32) CONVOLT_MMA("m16n8k4.row.col.f32.tf32.tf32");
#undef CONVOLT_MMA
}

}  // namespace convolt::tile
