// The little that kernels need of a standard library. Host code includes it too.
#pragma once

#include "convolt/vocabulary.hpp"

#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
// A call that is left out of line forces the register arrays that it touches into memory.
#define CONVOLT_INLINE inline __attribute__((always_inline))
#define CONVOLT_UNROLL _Pragma("unroll")
#define CONVOLT_NO_UNROLL _Pragma("unroll 1")
#else
#define CONVOLT_INLINE inline
#define CONVOLT_UNROLL
#define CONVOLT_NO_UNROLL
#endif

namespace convolt::tile {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using i64 = long;
static_assert(sizeof(i64) == 8);

template <class T>
constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}
constexpr auto ceil_div(auto value, auto divisor) { return (value + divisor - 1) / divisor; }
constexpr auto round_up(auto value, auto multiple) { return ceil_div(value, multiple) * multiple; }

/// `0 <= index < length`, in one comparison.
constexpr bool inside(int index, int length) { return static_cast<u32>(index) < static_cast<u32>(length); }

template <bool condition, class Then, class Else>
struct Conditional {
  using Type = Then;
};
template <class Then, class Else>
struct Conditional<false, Then, Else> {
  using Type = Else;
};
template <bool condition, class Then, class Else>
using If = typename Conditional<condition, Then, Else>::Type;

template <class To, class From>
constexpr To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

/// Aligned as the widest access that its size allows, so that one moves in a single instruction.
template <class T, int count>
struct alignas(min<u64>(16, (sizeof(T) * count) & -(sizeof(T) * count))) Vector {
  T values[count];

  constexpr T& operator[](int index) { return values[index]; }
  constexpr const T& operator[](int index) const { return values[index]; }
};

/// How `constant_source` spells a struct.
template <int count>
struct Words {
  int words[count];
};

template <int index>
struct Constant {
  static constexpr int value = index;
};

/// Calls `body(Constant<i>{})` for i in [begin, end): for loops whose index must be a constant expression.
template <int end, int begin = 0>
CONVOLT_INLINE void static_for(auto&& body) {
  if constexpr (end - begin == 1) {
    body(Constant<begin>{});
  } else if constexpr (end > begin) {
    static_for<(begin + end) / 2, begin>(body);
    static_for<end, (begin + end) / 2>(body);
  }
}

/// Divides numbers in [0, 2^31) by a run-time value with a multiplication and a shift.
struct Divider {
  int divisor;
  u32 multiplier;
  int shift;

  static constexpr Divider by(i64 divisor) {
    int shift = 0;
    while ((i64{1} << shift) < divisor) ++shift;
    return {static_cast<int>(divisor), static_cast<u32>(ceil_div(u64{1} << (31 + shift), u64(divisor))), shift};
  }

  constexpr int quotient(int value) const {
    return static_cast<int>(static_cast<u32>(u64{static_cast<u32>(value) * 2} * multiplier >> 32) >> shift);
  }

  /// Splits off the lowest digit of a mixed-radix number.
  constexpr int take_digit(int& value) const {
    const int rest = quotient(value);
    const int digit = value - rest * divisor;
    value = rest;
    return digit;
  }
};

/// An encoded TensorMapSpec. It must stay in the kernel's arguments: pass it by reference.
struct alignas(64) TensorMap {
  u8 opaque[128];
};

/// Which axis of a matrix operand is contiguous in shared memory.
enum class Major { k, mn };

}  // namespace convolt::tile
