// The one epilogue that every family ends in.
#pragma once

#include "tile/epilogue_shape.cuh"
#include "tile/numeric.cuh"

namespace convolt::tile {

/// Comparisons are written so that a NaN passes through.
CONVOLT_INLINE float clamp(float value, float low, float high) {
  return value < low ? low : value > high ? high : value;
}
CONVOLT_INLINE float sigmoid(float value) { return 1 / (1 + exp(-value)); }

template <Activation kind>
CONVOLT_INLINE float activate(float value, float low, float high) {
  switch (kind) {
    case Activation::identity: break;
    case Activation::relu: return value < 0 ? 0 : value;
    case Activation::leaky_relu: return value < 0 ? value * low : value;
    case Activation::clamp: return clamp(value, low, high);
    case Activation::sigmoid: return sigmoid(value);
    case Activation::tanh: return tanh(value);
    case Activation::silu: return value * sigmoid(value);
    case Activation::gelu: return 0.5F * value * (1 + erf(value * 0.70710678F));
    case Activation::hard_swish: return value * clamp(value + 3, 0, 6) * (1.0F / 6);
  }
  return value;
}

/// Element `offset` of a D operand.
template <EpilogueShape shape, int term>
CONVOLT_INLINE float load_term(const EpilogueArguments& epilogue, auto offset) {
  constexpr DataType dtype = shape.terms[term].dtype;
  return load_widened<dtype, 1>(static_cast<const Element<dtype>*>(epilogue.d[term]) + offset)[0];
}

/// Turns a complete sum into the value to store. `d(term)` is this element of a D operand; `term` is a Constant.
template <EpilogueShape shape>
CONVOLT_INLINE float finish_with(float sum, const EpilogueArguments& epilogue, auto&& d) {
  float value = shape.scaled ? sum * epilogue.alpha : sum;
  static_for<shape.term_count>([&](auto term) {
    constexpr int index = decltype(term)::value;
    constexpr Combine combine = shape.terms[index].combine;
    const float coefficient = epilogue.coefficients[index];
    value = combine == Combine::add ? fma(coefficient, d(term), value) : value * (coefficient * d(term));
  });
  return activate<shape.activation>(value, epilogue.low, epilogue.high);
}

/// The same, given this element's place in each D operand.
template <EpilogueShape shape>
CONVOLT_INLINE float finish(float sum, const EpilogueArguments& epilogue, auto&& offset) {
  return finish_with<shape>(sum, epilogue,
                            [&](auto term) { return load_term<shape, decltype(term)::value>(epilogue, offset(term)); });
}

}  // namespace convolt::tile
