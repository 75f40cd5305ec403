// Sums of products, activations and the epilogue, each with its error bound.
#include "reference/product.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace convolt::reference {
namespace {

constexpr double f32_step = 0x1p-23;

void add_products(Sum& sum, const Input& a, const Input& b, Pair at, std::span<const Nest::Loop> loops) {
  const auto [count, step] = loops.front();
  if (loops.size() > 1) {
    for (std::int64_t index = 0; index < count; ++index) {
      add_products(sum, a, b, {at.a + index * step.a, at.b + index * step.b}, loops.subspan(1));
    }
    return;
  }
  Cursor left(a, at.a, step.a);
  Cursor right(b, at.b, step.b);
  for (std::int64_t index = 0; index < count; ++index) sum.add(left.next() * right.next());
}

double activated(const ActivationFunction& function, double value) {
  const auto clamp = [](double x, double low, double high) { return x < low ? low : x > high ? high : x; };
  switch (function.kind) {
    case Activation::identity: break;
    case Activation::relu: return value < 0 ? 0 : value;
    case Activation::leaky_relu: return value < 0 ? value * function.low : value;
    case Activation::clamp: return clamp(value, function.low, function.high);
    case Activation::sigmoid: return 1 / (1 + std::exp(-value));
    case Activation::tanh: return std::tanh(value);
    case Activation::silu: return value / (1 + std::exp(-value));
    case Activation::gelu: return value * (1 + std::erf(value / std::numbers::sqrt2)) / 2;
    case Activation::hard_swish: return value * clamp(value + 3, 0, 6) / 6;
  }
  return value;
}

/// One more operation in f32, which is free if its inputs were exact and f32 holds its result.
Expected rounded(double value, double slack) {
  if (!std::isfinite(value)) return {value};
  const bool exact = slack == 0 && static_cast<float>(value) == value;
  return {value, exact ? 0 : slack + f32_step * std::abs(value)};
}

Expected times(Expected a, Expected b) {
  return rounded(a.value * b.value, a.slack * std::abs(b.value) + b.slack * std::abs(a.value) + a.slack * b.slack);
}

}  // namespace

std::int64_t offset_of(const View& view, const Dims& coordinates) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) offset += coordinates[axis] * view.strides[axis];
  return offset;
}

Sum sum_products(const Input& a, const Input& b, Nest nest) {
  Sum sum;
  nest.loops.push_back({.count = 1});
  std::ranges::sort(nest.loops, {}, &Nest::Loop::count);  // the longest innermost
  add_products(sum, a, b, nest.start, nest.loops);
  return sum;
}

Expected accumulated(const Sum& sum, DataType dtype, bool exact) {
  if (exact || !std::isfinite(sum.total)) return rounded(sum.total, 0);
  // Partial sums are about this large, and their rounding errors add up as a random walk does.
  const double size = std::sqrt(sum.squares) + std::abs(sum.total);
  double share = f32_step * (4 + 2 * std::sqrt(sum.terms));
  if (dtype != DataType::f32) share *= 8;        // matrix units truncate, so their errors lean one way
  if (dtype == DataType::tf32) share += 0x1p-9;  // each factor keeps 10 bits of mantissa
  return {sum.total, share * size};
}

Expected activate(const ActivationFunction& function, Expected input) {
  const double value = activated(function, input.value);
  switch (function.kind) {
    case Activation::identity:
    case Activation::relu:
    case Activation::clamp: return {value, input.slack};
    case Activation::leaky_relu: return rounded(value, input.slack * std::max(1.0F, std::abs(function.low)));
    default:  // no slope is over 1.5; the hardware's exp and division are good to a few steps
      return rounded(value, 1.5 * input.slack + 16 * f32_step * std::max(1.0, std::abs(value)));
  }
}

Expected finish(Expected sum, const Epilogue& epilogue, const std::function<double(std::size_t)>& d) {
  Expected result = epilogue.alpha == 1 ? sum : times(sum, {epilogue.alpha});
  for (std::size_t index = 0; index < epilogue.terms.size(); ++index) {
    const Expected term = times({epilogue.terms[index].coefficient}, {d(index)});
    result = epilogue.terms[index].combine == Combine::add
                 ? rounded(result.value + term.value, result.slack + term.slack)
                 : times(result, term);
  }
  return activate(epilogue.activation, result);
}

}  // namespace convolt::reference
