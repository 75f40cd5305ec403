// Rounding to bf16, for targets that have no instruction for it.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

/// To nearest, ties to even. A NaN needs its own case, or its carry could turn it into a number.
CONVOLT_INLINE u16 round_to_bf16(float value) {
  const auto bits = bit_cast<u32>(value);
  return __builtin_isnan(value) ? 0x7fff : static_cast<u16>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace convolt::tile
