// AMD's instructions, under the names that ptx.cuh gives NVIDIA's. The comments there hold here too.
#pragma once

#include "tile/base.cuh"
#include "tile/isa/bf16.cuh"

namespace convolt::tile {

template <class T, int count>
using Native = T __attribute__((ext_vector_type(count)));

/// The compiler hoists addresses out of loops and puts products off until their sums are read, even if what it then has
/// to keep spills. Such a kernel is compiled again as frugal, where a pinned value is computed just where it is
/// written.
template <class T>
CONVOLT_INLINE T pinned(T value) {
#ifdef CONVOLT_FRUGAL
  asm volatile("" : "+v"(value));
#endif
  return value;
}

CONVOLT_INLINE int thread_index() {
  const int index = pinned(__builtin_amdgcn_workitem_id_x());
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}
CONVOLT_INLINE int block_index() { return __builtin_amdgcn_workgroup_id_x(); }
CONVOLT_INLINE int block_count() { return gridDim.x; }
CONVOLT_INLINE void sync_block() { __syncthreads(); }
CONVOLT_INLINE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
CONVOLT_INLINE bool wave_any(bool vote) { return __any(vote); }
CONVOLT_INLINE float shuffle_xor(float value, int mask) { return __shfl_xor(value, mask); }
/// Within the vector unit where it can be: any target permutes a quad, and RDNA a row of 16 lanes.
template <int mask>
CONVOLT_INLINE u32 swap_lanes(u32 value) {
  constexpr int quad_perm = mask | (1 ^ mask) << 2 | (2 ^ mask) << 4 | (3 ^ mask) << 6;
  constexpr int row_xmask = 0x160 + mask;
  if constexpr (mask < (target.is_cdna() ? 4 : 16)) {
    return __builtin_amdgcn_mov_dpp(value, mask < 4 ? quad_perm : row_xmask, 0xf, 0xf, true);
  } else {
    return __builtin_amdgcn_ds_swizzle(value, mask << 10 | 0x1f);
  }
}
CONVOLT_INLINE int wave_uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

extern "C" __shared__ __attribute__((aligned(1024))) u8 convolt_shared_memory[];
CONVOLT_INLINE u8* shared_memory() { return convolt_shared_memory; }
CONVOLT_INLINE u32 shared_address(const void* pointer) { return static_cast<const u8*>(pointer) - shared_memory(); }

/// Barriers carry no vote here, and a kernel may own all of shared memory, so this borrows its first byte.
CONVOLT_INLINE bool block_any(bool vote) {
  u8& flag = *shared_memory();
  sync_block();
  const u8 before = flag;
  sync_block();
  if (vote) flag = ~before;
  sync_block();
  const bool any = flag != before;
  sync_block();
  if (any) {
    flag = before;
    sync_block();
  }
  return any;
}

/// The compiler splits a struct into its members, and does not always join their accesses again.
template <class T>
using Bits = If<alignof(T) == 16 && sizeof(T) == 16, Native<u32, 4>, If<alignof(T) == 8 && sizeof(T) == 8, u64, T>>;

template <class T>
CONVOLT_INLINE T load(const void* address) {
  return bit_cast<T>(*static_cast<const Bits<T>*>(address));
}
template <class T>
CONVOLT_INLINE void store(void* address, const T& value) {
  *static_cast<Bits<T>*>(address) = bit_cast<Bits<T>>(value);
}

/// The compiler cannot always tell that an address is global, and a load that might be from LDS waits in both queues.
template <class T>
CONVOLT_INLINE T load_global(const void* address) {
  return bit_cast<T>(*(const __attribute__((address_space(1))) Bits<T>*)address);
}

/// Goes through registers, and so is done before its wait.
template <int bytes>
CONVOLT_INLINE void copy_async(void* shared, const void* global, bool valid) {
  using Piece = Vector<u32, bytes / 4>;
  store(shared, valid ? load_global<Piece>(global) : Piece{});
}
CONVOLT_INLINE void commit_copies() {}
template <int pending>
CONVOLT_INLINE void wait_copies() {}

CONVOLT_INLINE void wait_for_previous_kernel() {}
CONVOLT_INLINE void allow_next_kernel() {}

CONVOLT_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
CONVOLT_INLINE float exp(float value) { return __expf(value); }
CONVOLT_INLINE float erf(float value) { return erff(value); }
CONVOLT_INLINE float tanh(float value) { return tanhf(value); }
CONVOLT_INLINE float sqrt(float value) { return sqrtf(value); }

CONVOLT_INLINE float widen_f16(u16 bits) { return bit_cast<_Float16>(bits); }

template <DataType type>
CONVOLT_INLINE u32 narrow_pair(float low, float high) {
  const auto narrow = [](float value) -> u32 {
    return type == DataType::f16 ? bit_cast<u16>(static_cast<_Float16>(value)) : round_to_bf16(value);
  };
  return narrow(low) | narrow(high) << 16;
}

/// CDNA: 16x16x16 for the 16-bit types, 16x16x4 for f32.
template <DataType type, int registers>
CONVOLT_INLINE void mfma(Vector<float, 4>& c, const Vector<u32, registers>& a, const Vector<u32, registers>& b) {
  using Operand = If<size_of(type) == 4, float, Native<If<type == DataType::f16, _Float16, short>, 4>>;
  const auto x = bit_cast<Operand>(a);
  const auto y = bit_cast<Operand>(b);
  auto sums = bit_cast<Native<float, 4>>(c);
  if constexpr (type == DataType::f16) {
    sums = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0);
  } else if constexpr (type == DataType::bf16) {
    sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sums, 0, 0, 0);
  } else {
    sums = __builtin_amdgcn_mfma_f32_16x16x4f32(x, y, sums, 0, 0, 0);
  }
  c = bit_cast<Vector<float, 4>>(pinned(sums));
}

/// RDNA: 16x16x16. An operand takes 8 registers on RDNA3 and 4 on RDNA4.
template <DataType type, int registers>
CONVOLT_INLINE void wmma(Vector<float, 8>& c, const Vector<u32, registers>& a, const Vector<u32, registers>& b) {
  using Operand = Native<If<type == DataType::f16, _Float16, short>, 2 * registers>;
  const auto x = bit_cast<Operand>(a);
  const auto y = bit_cast<Operand>(b);
  auto sums = bit_cast<Native<float, 8>>(c);
  if constexpr (registers == 8 && type == DataType::f16) {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, sums);
  } else if constexpr (registers == 8) {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(x, y, sums);
  } else if constexpr (type == DataType::f16) {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(x, y, sums);
  } else {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(x, y, sums);
  }
  c = bit_cast<Vector<float, 8>>(pinned(sums));
}

}  // namespace convolt::tile
