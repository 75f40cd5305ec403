// Instructions that only save time. A target that lacks one, and the simulator, do the plain thing.
#pragma once

#include "tile/isa.cuh"

namespace convolt::tile {

#if !defined(__HIPCC_RTC__)
template <class T>
CONVOLT_INLINE T load_global(const void* address) {
  return load<T>(address);
}

/// `shuffle_xor` with a constant mask.
template <int mask>
CONVOLT_INLINE u32 swap_lanes(u32 value) {
  return bit_cast<u32>(shuffle_xor(bit_cast<float>(value), mask));
}
#endif

#if defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)

/// Loads from global memory, and marks the line as the first to evict.
template <class T>
CONVOLT_INLINE T load_last_use(const void* address) {
  if constexpr (sizeof(T) == 16) {
    Vector<u32, 4> r;
    asm volatile("ld.global.cs.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "l"(address));
    return bit_cast<T>(r);
  } else if constexpr (sizeof(T) == 8) {
    Vector<u32, 2> r;
    asm volatile("ld.global.cs.v2.u32 {%0,%1}, [%2];" : "=r"(r[0]), "=r"(r[1]) : "l"(address));
    return bit_cast<T>(r);
  } else if constexpr (sizeof(T) == 4) {
    u32 r;
    asm volatile("ld.global.cs.u32 %0, [%1];" : "=r"(r) : "l"(address));
    return bit_cast<T>(r);
  } else {
    return load<T>(address);
  }
}

/// Within one unit in the last place, for a value that is not subnormal.
CONVOLT_INLINE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

/// Within two units in the last place.
CONVOLT_INLINE float inverse_sqrt(float value) {
  float result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

#else

template <class T>
CONVOLT_INLINE T load_last_use(const void* address) {
  return load_global<T>(address);
}
CONVOLT_INLINE float reciprocal(float value) { return 1 / value; }
CONVOLT_INLINE float inverse_sqrt(float value) { return 1 / sqrt(value); }

#endif

}  // namespace convolt::tile
