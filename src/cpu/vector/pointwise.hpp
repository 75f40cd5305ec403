// The steps of an epilogue, on arrays of f32.
#pragma once

#include <numbers>

#include "cpu/vector/lanes.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// Coefficients are highest power first.
HWY_INLINE Floats polynomial(Floats x, float first, auto... rest) {
  Floats value = splat(first);
  ((value = hn::MulAdd(value, x, splat(rest))), ...);
  return value;
}

/// Comparisons are written so that a NaN passes through.
HWY_INLINE Floats clamp(Floats value, float low, float high) {
  return hn::IfThenElse(value < splat(low), splat(low), hn::IfThenElse(value > splat(high), splat(high), value));
}

/// For arguments up to 0: a power of two, times the Taylor series of what is left.
HWY_INLINE Floats decay(Floats x) {
  const auto power = hn::NearestInt(clamp(x, -87, 0) * splat(std::numbers::log2e_v<float>));
  const Floats whole = hn::ConvertTo(floats, power);
  const Floats rest = hn::MulAdd(whole, splat(2.12194440e-4F), hn::NegMulAdd(whole, splat(0.693359375F), x));
  const Floats series = polynomial(rest, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  const Floats scale = hn::BitCast(floats, hn::ShiftLeft<23>(power + hn::Set(integers, 127)));
  return hn::IfThenZeroElse(x < splat(-87), series * scale);
}

inline Floats sigmoid(Floats x) {
  const Floats small = decay(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

inline Floats tanh(Floats x) {
  const Floats small = decay(splat(-2) * hn::Abs(x));
  const Floats near_zero = x * polynomial(x * x, 62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1.F);
  return hn::IfThenElse(hn::Abs(x) < splat(0.25F), near_zero, hn::CopySign((splat(1) - small) / (splat(1) + small), x));
}

inline Floats normal_density(Floats x) { return splat(0.39894228F) * decay(splat(-0.5F) * x * x); }

/// The standard normal distribution function, by Abramowitz and Stegun's 26.2.17.
inline Floats normal_below(Floats x) {
  const Floats t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1));
  const Floats series = polynomial(t, 1.330274429F, -1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F, 0.F);
  const Floats tail = normal_density(x) * series;
  return hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

[[gnu::noinline]] inline Floats smoothly_activated(Floats x, Activation kind) {
  if (kind == Activation::tanh) return tanh(x);
  if (kind == Activation::gelu) return x * normal_below(x);
  return kind == Activation::silu ? x * sigmoid(x) : sigmoid(x);
}

[[gnu::noinline]] inline Floats smooth_slope(Floats x, Activation kind) {
  if (kind == Activation::gelu) return hn::MulAdd(x, normal_density(x), normal_below(x));
  const Floats value = kind == Activation::tanh ? tanh(x) : sigmoid(x);
  if (kind == Activation::tanh) return hn::NegMulAdd(value, value, splat(1));
  return value * (kind == Activation::silu ? hn::MulAdd(x, splat(1) - value, splat(1)) : splat(1) - value);
}

HWY_INLINE Floats activated(Floats x, const ActivationFunction& function) {
  switch (function.kind) {
    case Activation::identity: return x;
    case Activation::relu: return hn::IfThenZeroElse(x < splat(0), x);
    case Activation::leaky_relu: return hn::IfThenElse(x < splat(0), x * splat(function.low), x);
    case Activation::clamp: return clamp(x, function.low, function.high);
    case Activation::hard_swish: return x * clamp(x + splat(3), 0, 6) * splat(1.F / 6);
    default: return smoothly_activated(x, function.kind);
  }
}

/// The gradient before an activation whose input was `x`. At a kink it is PyTorch's.
HWY_INLINE Floats pulled_back(Floats x, Floats dy, const ActivationFunction& function) {
  switch (function.kind) {
    case Activation::identity: return dy;
    case Activation::relu: return hn::IfThenZeroElse(x <= splat(0), dy);
    case Activation::leaky_relu: return hn::IfThenElse(x > splat(0), dy, dy * splat(function.low));
    case Activation::clamp: return hn::IfThenZeroElse(hn::Or(x <= splat(function.low), x >= splat(function.high)), dy);
    case Activation::hard_swish: {
      const Floats between = dy * hn::MulAdd(x, splat(1.F / 3), splat(0.5F));
      return hn::IfThenZeroElse(x <= splat(-3), hn::IfThenElse(x >= splat(3), dy, between));
    }
    default: return dy * smooth_slope(x, function.kind);
  }
}

HWY_INLINE void transform(float* values, Index count, auto&& function) {
  for (Index at = 0; at < count; at += lanes)
    hn::StoreU(function(hn::LoadU(floats, values + at), at), floats, values + at);
}

inline void scale(float* values, Index count, float factor) {
  transform(values, count, [&](Floats value, Index) { return value * splat(factor); });
}

HWY_INLINE Floats combined(Floats value, Floats other, Combine how, float coefficient) {
  return how == Combine::add ? hn::MulAdd(splat(coefficient), other, value) : value * (splat(coefficient) * other);
}

inline void combine(float* values, const float* others, Index count, Combine how, float coefficient) {
  transform(values, count,
            [&](Floats value, Index at) { return combined(value, hn::LoadU(floats, others + at), how, coefficient); });
}

[[gnu::noinline]] inline void activate(float* values, Index count, const ActivationFunction& function) {
  transform(values, count, [function](Floats value, Index) { return activated(value, function); });
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
