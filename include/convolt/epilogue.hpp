// What happens to a sum before it is rounded and stored.
#pragma once

#include <vector>

#include "convolt/names.hpp"

namespace convolt {

/// One D operand's part in the result. A bias is an added term that broadcasts; a per-channel scale is a multiplied
/// one; beta is an added term whose operand is the output itself.
struct Term {
  Combine combine = Combine::add;
  DataType dtype = DataType::f32;
  float coefficient = 1;

  friend bool operator==(const Term&, const Term&) = default;
};

struct ActivationFunction {
  Activation kind = Activation::identity;
  float low = 0;   // clamp's lower limit, or leaky ReLU's slope
  float high = 0;  // clamp's upper limit

  friend bool operator==(const ActivationFunction&, const ActivationFunction&) = default;
};

/// In f32: `value = alpha * sum`; then for each term in order `value += coefficient * d` or `value *= coefficient * d`;
/// then the activation. It is applied once, after the whole reduction.
struct Epilogue {
  float alpha = 1;
  std::vector<Term> terms;
  ActivationFunction activation;

  friend bool operator==(const Epilogue&, const Epilogue&) = default;
};

}  // namespace convolt
