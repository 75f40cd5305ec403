// Elements as they lie in memory, and their conversions to and from f32.
#pragma once

#include "tile/isa.cuh"

namespace convolt::tile {

/// 16-bit elements are kept as their bits.
template <DataType type>
using Element = If<size_of(type) == 2, u16, float>;

template <DataType type>
CONVOLT_INLINE float widen(Element<type> value) {
  if constexpr (type == DataType::f16) {
    return widen_f16(value);
  } else if constexpr (type == DataType::bf16) {
    return bit_cast<float>(u32{value} << 16);
  } else {
    return value;
  }
}

template <DataType type>
CONVOLT_INLINE Element<type> narrow(float value) {
  if constexpr (size_of(type) == 2) {
    return static_cast<u16>(narrow_pair<type>(value, 0));
  } else {
    return value;
  }
}

/// Neighbouring elements as they lie in memory, in whole registers.
template <DataType type, int count>
using Packed = If<size_of(type) == 4, Vector<float, count>, If<count == 1, u16, Vector<u32, (count + 1) / 2>>>;

template <DataType type, int count>
CONVOLT_INLINE Vector<float, count> unpack(const Packed<type, count>& bits) {
  Vector<float, count> values;
  if constexpr (size_of(type) == 4) {
    values = bits;
  } else if constexpr (count == 1) {
    values[0] = widen<type>(bits);
  } else {
    CONVOLT_UNROLL
    for (int pair = 0; pair < count / 2; ++pair) {
      values[2 * pair] = widen<type>(static_cast<u16>(bits[pair]));
      values[2 * pair + 1] = type == DataType::bf16 ? bit_cast<float>(bits[pair] & 0xffff0000U)
                                                    : widen<type>(static_cast<u16>(bits[pair] >> 16));
    }
  }
  return values;
}

/// Loads `count` neighbouring elements, aligned to their total size, as f32.
template <DataType type, int count>
CONVOLT_INLINE Vector<float, count> load_widened(const void* address) {
  return unpack<type, count>(load<Packed<type, count>>(address));
}

/// Rounds `count` values and stores them side by side.
template <DataType type, int count>
CONVOLT_INLINE void store_narrowed(void* address, const Vector<float, count>& values) {
  if constexpr (size_of(type) == 4) {
    store(address, values);
  } else if constexpr (count == 1) {
    store(address, narrow<type>(values[0]));
  } else {
    Vector<u32, count / 2> pairs;
    CONVOLT_UNROLL
    for (int pair = 0; pair < count / 2; ++pair)
      pairs[pair] = narrow_pair<type>(values[2 * pair], values[2 * pair + 1]);
    store(address, pairs);
  }
}

/// 16 bytes of elements that each have a register to themselves.
template <int element_bytes>
CONVOLT_INLINE Vector<u32, 4> packed(const u32* elements) {
  Vector<u32, 4> words;
  CONVOLT_UNROLL
  for (int word = 0; word < 4; ++word) {
    words[word] = element_bytes == 4 ? elements[word] : elements[2 * word] + (elements[2 * word + 1] << 16);
  }
  return words;
}

template <int count>
CONVOLT_INLINE float sum_of(const Vector<float, count>& values) {
  float sum = values[0];
  CONVOLT_UNROLL
  for (int index = 1; index < count; ++index) sum += values[index];
  return sum;
}

CONVOLT_INLINE bool is_finite(float value) { return (bit_cast<u32>(value) & 0x7f800000U) != 0x7f800000U; }

}  // namespace convolt::tile
