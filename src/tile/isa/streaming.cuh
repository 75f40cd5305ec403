// A load that tells the caches that its data will not be needed again.
#pragma once

#include "tile/isa.cuh"

namespace convolt::tile {

/// Loads from global memory, and marks the line as the first to evict. Where there is no such hint, a plain load.
template <class T>
CONVOLT_INLINE T load_last_use(const void* address) {
#if defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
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
  }
#endif
  return load<T>(address);
}

}  // namespace convolt::tile
