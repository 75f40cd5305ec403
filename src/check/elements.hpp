// Elements as the checker holds them on the host.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "convolt/vocabulary.hpp"

namespace convolt {

/// Memory full of this byte is a NaN in every type.
constexpr unsigned char poison_byte = 0xff;
constexpr float poison = std::bit_cast<float>(~std::uint32_t{0});

/// Rounds to nearest, ties to even. The poison keeps its bits.
inline std::uint32_t encode(DataType dtype, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (size_of(dtype) == 4) return bits;
  if (value != value) return bits >> 16 | 0x7e00U;
  if (dtype == DataType::f16) return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
  return (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
}

inline float decode(DataType dtype, std::uint32_t bits) {
  if (dtype == DataType::f16) return std::bit_cast<_Float16>(static_cast<std::uint16_t>(bits));
  return std::bit_cast<float>(dtype == DataType::bf16 ? bits << 16 : bits);
}

inline float round_to(DataType dtype, double value) { return decode(dtype, encode(dtype, static_cast<float>(value))); }

}  // namespace convolt
