// Vectors of 32-bit lanes, and how they are loaded and stored in each format. All intrinsics are here.
#pragma once

// An unoptimised build would otherwise need Highway's library, for its assertions.
#define HWY_IS_DEBUG_BUILD 0
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "cpu/kernels.hpp"

#ifndef CONVOLT_INSTRUCTIONS
#define CONVOLT_INSTRUCTIONS baseline
#endif

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr hn::Rebind<std::uint32_t, decltype(floats)> words;
constexpr hn::Rebind<std::int32_t, decltype(floats)> integers;
constexpr hn::Rebind<std::uint16_t, decltype(floats)> halves;
using Floats = decltype(hn::Zero(floats));
using Words = decltype(hn::Zero(words));
using Halves = decltype(hn::Zero(halves));

constexpr int lanes = static_cast<int>(hn::MaxLanes(floats));
constexpr Index vector_bytes = lanes * word_bytes;
constexpr bool has_masks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
constexpr int vector_registers = has_masks || HWY_ARCH_ARM_A64 ? 32 : 16;

HWY_INLINE Floats splat(float value) { return hn::Set(floats, value); }
HWY_INLINE Words bits(std::uint32_t value) { return hn::Set(words, value); }
HWY_INLINE Words as_words(Floats value) { return hn::BitCast(words, value); }
HWY_INLINE Floats as_floats(Words value) { return hn::BitCast(floats, value); }
HWY_INLINE Halves low_halves(Words value) { return hn::DemoteTo(halves, hn::BitCast(integers, value)); }

/// How many lanes of a vector are in use when `left` elements remain.
HWY_INLINE int lanes_for(Index left) { return static_cast<int>(std::clamp<Index>(left, 0, lanes)); }

#ifdef __AVX512BF16__
constexpr bool multiplies_pairs = true;

HWY_INLINE Floats add_pair_products(Floats a, Floats b, Floats sum) {
  return {_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(a.raw), reinterpret_cast<__m512bh>(b.raw))};
}
/// One instruction, where a promotion and a shift are two.
HWY_INLINE Floats widen_bf16(Halves value) {
  const __m512i places = _mm512_set_epi16(15, 0, 14, 0, 13, 0, 12, 0, 11, 0, 10, 0, 9, 0, 8, 0, 7, 0, 6, 0, 5, 0, 4, 0,
                                          3, 0, 2, 0, 1, 0, 0, 0);
  return as_floats({_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, places, _mm512_castsi256_si512(value.raw))});
}
HWY_INLINE Halves narrow_bf16(Floats value) { return {reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(value.raw))}; }
#else
constexpr bool multiplies_pairs = false;

Floats add_pair_products(Floats a, Floats b, Floats sum);

#if HWY_TARGET == HWY_AVX2
// Shifts and shuffles share half of the vector units, and bound any loop over bf16. These take the fewest.
HWY_INLINE Floats widen_bf16(Halves value) {
  const __m256i places =
      _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
  return as_floats({_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(value.raw), places)});
}
HWY_INLINE Halves high_halves(Words value) {
  const __m256i places = _mm256_setr_epi64x(0x0f0e0b0a07060302, -1, -1, 0x0f0e0b0a07060302);
  const __m256i parts = _mm256_shuffle_epi8(value.raw, places);
  return {_mm_or_si128(_mm256_castsi256_si128(parts), _mm256_extracti128_si256(parts, 1))};
}
#else
HWY_INLINE Floats widen_bf16(Halves value) { return as_floats(hn::ShiftLeft<16>(hn::PromoteTo(words, value))); }
HWY_INLINE Halves high_halves(Words value) { return low_halves(hn::ShiftRight<16>(value)); }
#endif

/// To nearest even; Highway's own conversion truncates.
HWY_INLINE Halves narrow_bf16(Floats value) {
  const Words whole = as_words(value);
  const Words rounded = whole + bits(0x7fff) + (hn::ShiftRight<16>(whole) & bits(1));
  const auto is_nan = hn::RebindMask(words, hn::IsNaN(value));
  return high_halves(hn::IfThenElse(is_nan, bits(0x7fc00000), rounded));
}
#endif

#if defined(__F16C__) || HWY_ARCH_ARM_A64
constexpr hn::Rebind<hwy::float16_t, decltype(floats)> f16s;

HWY_INLINE Floats widen_f16(Halves value) { return hn::PromoteTo(floats, hn::BitCast(f16s, value)); }
HWY_INLINE Halves narrow_f16(Floats value) { return hn::BitCast(halves, hn::DemoteTo(f16s, value)); }
#else
// Highway's emulation truncates, and loses infinities and NaNs.
inline Floats widen_f16(Halves value) {
  const Words half = hn::PromoteTo(words, value);
  const Floats size = as_floats(hn::ShiftLeft<13>(half & bits(0x7fff))) * splat(0x1p112F);
  const Floats special = hn::IfThenElseZero(size >= splat(65536), hn::Inf(floats));
  return hn::CopySignToAbs(size | special, as_floats(hn::ShiftLeft<16>(half)));
}

/// Adding a power of two whose last place is f16's lets the adder do the rounding.
inline Halves narrow_f16(Floats value) {
  const Floats size = hn::Min(hn::Abs(value), splat(65536));
  const Floats binade = hn::Max(size & hn::Inf(floats), splat(0x1p-14F));
  const Floats shifter = binade * splat(0x1p13F);
  const Words rounded = hn::ShiftRight<13>(as_words(((size + shifter) - shifter) * splat(0x1p-112F)));
  const Words sign = hn::ShiftRight<16>(as_words(value)) & bits(0x8000);
  return low_halves(hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(value)), bits(0x7e00), rounded | sign));
}
#endif

/// Calls `act(index)` for each index below `count`, with no loop left, so that arrays of vectors stay in registers.
template <int count>
HWY_INLINE void unrolled(auto&& act) {
#pragma GCC unroll 32
  for (int index = 0; index < count; ++index) act(index);
}

[[gnu::noinline]] inline void copy_bytes(void* to, const void* from, std::size_t count) {
  std::memcpy(to, from, count);
}

/// Touches the first `count` elements only; the other lanes are zero.
template <class Tag>
HWY_INLINE auto load_first(Tag tag, const std::byte* from, int count) {
  using Lane = hn::TFromD<Tag>;
  const auto* elements = reinterpret_cast<const Lane*>(from);
  if (__builtin_constant_p(count) && count == lanes) return hn::LoadU(tag, elements);
  if constexpr (has_masks) {
    return hn::MaskedLoad(hn::FirstN(tag, static_cast<std::uint8_t>(count)), tag, elements);
  } else {
    if (count == lanes) return hn::LoadU(tag, elements);
#if HWY_TARGET == HWY_AVX2
    // Highway's own masked load may fault. The matching store is too slow on AMD's processors.
    if constexpr (std::is_same_v<Lane, float>)
      return Floats{_mm256_maskload_ps(elements, hn::VecFromMask(integers, hn::FirstN(integers, count)).raw)};
#endif
    Lane part[lanes] = {};
    copy_bytes(part, from, count * sizeof(Lane));
    return hn::LoadU(tag, part);
  }
}

template <class Tag>
HWY_INLINE void store_first(hn::Vec<Tag> value, Tag tag, std::byte* to, int count) {
  using Lane = hn::TFromD<Tag>;
  auto* elements = reinterpret_cast<Lane*>(to);
  if ((!has_masks || __builtin_constant_p(count)) && count == lanes) {
    hn::StoreU(value, tag, elements);
  } else if constexpr (has_masks) {
    hn::BlendedStore(value, hn::FirstN(tag, static_cast<std::uint8_t>(count)), tag, elements);
  } else {
    Lane part[lanes];
    hn::StoreU(value, tag, part);
    if (count < lanes / 2) {
      unrolled<lanes / 2 - 1>([&](int lane) {
        if (lane < count) std::memcpy(elements + lane, part + lane, sizeof(Lane));
      });
      return;
    }
    std::memcpy(elements, part, sizeof part / 2);
    std::memcpy(elements + count - lanes / 2, part + count - lanes / 2, sizeof part / 2);
  }
}

template <Format format>
HWY_INLINE Floats load(const std::byte* from, int count = lanes) {
  if constexpr (format == Format::word) {
    return load_first(floats, from, count);
  } else if constexpr (format == Format::f16) {
    return widen_f16(load_first(halves, from, count));
  } else {
    return widen_bf16(load_first(halves, from, count));
  }
}

template <Format format>
HWY_INLINE void store(Floats value, std::byte* to, int count = lanes) {
  if constexpr (format == Format::word) {
    store_first(value, floats, to, count);
  } else {
    store_first(format == Format::f16 ? narrow_f16(value) : narrow_bf16(value), halves, to, count);
  }
}

/// Makes each word of two bf16 that lie apart.
HWY_INLINE Floats load_zipped(const std::byte* low, const std::byte* high, int count) {
#ifdef __AVX512BF16__
  const __m512i places = _mm512_set_epi16(47, 15, 46, 14, 45, 13, 44, 12, 43, 11, 42, 10, 41, 9, 40, 8, 39, 7, 38, 6,
                                          37, 5, 36, 4, 35, 3, 34, 2, 33, 1, 32, 0);
  const auto half = [&](const std::byte* from) { return _mm512_castsi256_si512(load_first(halves, from, count).raw); };
  return as_floats({_mm512_permutex2var_epi16(half(low), places, half(high))});
#else
  return as_floats(hn::PromoteTo(words, load_first(halves, low, count))) | load<Format::bf16>(high, count);
#endif
}

/// Stores all of one vector and then `count` lanes of another.
HWY_INLINE void store_two_bf16(Floats first, Floats second, std::byte* to, int count) {
#ifdef __AVX512BF16__
  _mm512_mask_storeu_epi16(to, _bzhi_u32(~0U, lanes + count),
                           reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second.raw, first.raw)));
#else
  store<Format::bf16>(first, to);
  store<Format::bf16>(second, to + vector_bytes / 2, count);
#endif
}

/// Stores a whole, aligned vector without first reading its line into the caches.
HWY_INLINE void stream(Floats value, std::byte* to) { hn::Stream(value, floats, reinterpret_cast<float*>(to)); }

/// Keeps the compiler from working a value out anew, or from spilling it, in an inner loop.
HWY_INLINE auto in_register(auto value) {
  asm("" : "+r"(value));
  return value;
}

/// Keeps the compiler from folding a load into each instruction that uses it.
HWY_INLINE Floats loaded_once(Floats value) {
  auto raw = value.raw;
#if HWY_ARCH_X86
  asm("" : "+v"(raw));
#endif
  return Floats{raw};
}

HWY_INLINE Floats broadcast_word(const std::byte* from) {
  float value = 0;
  std::memcpy(&value, from, sizeof(value));
  return splat(value);
}

HWY_INLINE void add_to_doubles(Floats value, double* sums) {
  constexpr hn::Repartition<double, decltype(floats)> doubles;
  constexpr hn::Half<decltype(floats)> half;
  const auto add = [&](auto part, double* to) {
    hn::StoreU(hn::LoadU(doubles, to) + hn::PromoteTo(doubles, part), doubles, to);
  };
  add(hn::LowerHalf(half, value), sums);
  add(hn::UpperHalf(half, value), sums + lanes / 2);
}

/// Calls `act(first, count)` for the vectors of [begin, end); the count is a constant for all but the last.
HWY_INLINE void each_vector(Index begin, Index end, auto&& act) {
  for (; begin + lanes <= end; begin += lanes) act(begin, lanes);
  if (begin < end) act(begin, static_cast<int>(end - begin));
}

/// Calls `act.template operator()<format>()` for a format that tensors have.
HWY_INLINE void with_format(Format format, auto&& act) {
  switch (format) {
    case Format::bf16: return act.template operator()<Format::bf16>();
    case Format::f16: return act.template operator()<Format::f16>();
    default: return act.template operator()<Format::word>();
  }
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
