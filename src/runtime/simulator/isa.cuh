// The simulator's side of tile/isa/: the same functions, as calls into the library, where their models live.
#pragma once

#include "tile/isa/nvidia_names.cuh"

namespace convolt::sim {

void check_load(const void* address, int bytes, int alignment);
void check_store(const void* address, int bytes, int alignment);
void copy_async(void* shared, const void* global, int bytes, bool valid);
void wait_copies(int pending);
void wait_tma_stores(int pending);
tile::u16 narrow(DataType type, float value);
void ldmatrix(tile::u32* registers, const void* row, int count, bool transposed);
void mma_sync(DataType type, float* c, const tile::u32* a, const tile::u32* b);
void amd_multiply(DataType type, int sums, int registers, float* c, const tile::u32* a, const tile::u32* b);

}  // namespace convolt::sim

namespace convolt::tile {

int thread_index();
int block_index();
int block_count();
void sync_block();
void sync_wave();
bool block_any(bool vote);
bool wave_any(bool vote);
float shuffle_xor(float value, int mask);
int wave_uniform(int value);

u8* shared_memory();
u32 shared_address(const void* pointer);

template <class T>
[[gnu::always_inline]] inline T load(const void* address) {
  sim::check_load(address, sizeof(T), alignof(T));
  return *static_cast<const T*>(address);
}
template <class T>
[[gnu::always_inline]] inline void store(void* address, const T& value) {
  sim::check_store(address, sizeof(T), alignof(T));
  *static_cast<T*>(address) = value;
}

template <int bytes>
void copy_async(void* shared, const void* global, bool valid) {
  static_assert(bytes == 4 || bytes == 8 || bytes == 16);
  sim::copy_async(shared, global, bytes, valid);
}
void commit_copies();
template <int pending>
void wait_copies() {
  sim::wait_copies(pending);
}

inline void wait_for_previous_kernel() {}
inline void allow_next_kernel() {}

[[gnu::always_inline]] inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float exp(float value) { return __builtin_expf(value); }
inline float erf(float value) { return __builtin_erff(value); }
inline float tanh(float value) { return __builtin_tanhf(value); }
inline float sqrt(float value) { return __builtin_sqrtf(value); }

float widen_f16(u16 bits);
template <DataType type>
u32 narrow_pair(float low, float high) {
  return sim::narrow(type, low) | u32{sim::narrow(type, high)} << 16;
}
u32 round_to_tf32(u32 bits);

template <int count, bool transposed>
Vector<u32, count> ldmatrix(const void* row) {
  static_assert(count == 1 || count == 2 || count == 4);
  Vector<u32, count> registers;
  sim::ldmatrix(registers.values, row, count, transposed);
  return registers;
}
template <DataType type>
void mma_sync(Vector<float, 4>& c, const Vector<u32, 4>& a, const Vector<u32, 2>& b) {
  sim::mma_sync(type, c.values, a.values, b.values);
}
template <DataType type>
void mma_sync(Vector<float, 4>& c, const Vector<u32, 2>& a, const Vector<u32, 1>& b) {
  mma_sync<type>(c, Vector<u32, 4>{a[0], a[1]}, Vector<u32, 2>{b[0]});
}
template <DataType type, int registers>
void mfma(Vector<float, 4>& c, const Vector<u32, registers>& a, const Vector<u32, registers>& b) {
  sim::amd_multiply(type, 4, registers, c.values, a.values, b.values);
}
template <DataType type, int registers>
void wmma(Vector<float, 8>& c, const Vector<u32, registers>& a, const Vector<u32, registers>& b) {
  sim::amd_multiply(type, 8, registers, c.values, a.values, b.values);
}

inline void fence_async_proxy() {}
template <int pending>
void wait_tma_stores() {
  sim::wait_tma_stores(pending);
}

}  // namespace convolt::tile
