// Derives a problem's signature, and describes signatures and algorithms for people.
#include "convolt/builder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/lowering.hpp"

namespace convolt {
namespace {

Signature with_epilogue(Signature signature, const Epilogue& epilogue) {
  signature.terms = static_cast<int>(epilogue.terms.size());
  signature.activation = epilogue.activation.kind;
  return signature;
}

Signature signature_of(const ConvProblem& problem) {
  Signature signature{.pass = problem.pass, .dtype = problem.dtype, .layout = layout_of(problem.y)};
  if (problem.pass == Pass::backward_bias) return signature;
  const LoweredConv conv = lower(problem);
  const bool x_tells = problem.x.sizes[1] > 1;  // one channel is both layouts at once
  signature.pass = conv.pass;
  signature.layout = layout_of(x_tells ? problem.x : problem.y);
  signature.group_inputs = conv.group_inputs;
  signature.group_outputs = conv.group_outputs;
  signature.padded = std::ranges::any_of(conv.axes, &ConvAxis::reads_padding);
  std::ranges::transform(conv.axes, signature.filter.begin(), &ConvAxis::taps);
  std::ranges::transform(conv.axes, signature.stride.begin(), &ConvAxis::stride);
  std::ranges::transform(conv.axes, signature.dilation.begin(), &ConvAxis::dilation);
  return with_epilogue(signature, problem.epilogue);
}

Signature signature_of(const NormProblem& problem) {
  return {.operation = Operation::norm, .dtype = problem.dtype, .layout = layout_of(problem.x)};
}

Signature signature_of(const auto& product) {
  return with_epilogue({.operation = Operation::gemm, .dtype = product.dtype}, product.epilogue);
}

}  // namespace

Signature signature_of(const Problem& problem, Target target) {
  Signature signature = std::visit([](const auto& one) { return signature_of(one); }, problem);
  signature.target = target;
  return signature;
}

std::string describe(const Signature& signature) {
  std::string text = fmt::format("{} in {} for {}", name_of(signature.operation), name_of(signature.dtype),
                                 to_string(signature.target));
  if (signature.operation != Operation::gemm) text += fmt::format(", {}", name_of(signature.layout));
  if (signature.operation == Operation::convolution) {
    text += fmt::format(", {}, {} to {} channels a group, filter {}, stride {}, dilation {}, {} ({})",
                        name_of(signature.pass), signature.group_inputs, signature.group_outputs,
                        fmt::join(signature.filter, "x"), fmt::join(signature.stride, "x"),
                        fmt::join(signature.dilation, "x"), signature.padded ? "padded" : "unpadded",
                        name_of(signature.specialisation()));
  }
  if (signature.terms > 0) text += fmt::format(", {} D", signature.terms);
  if (signature.activation != Activation::identity) text += fmt::format(", {}", name_of(signature.activation));
  return text;
}

std::string describe(const Algorithm& algorithm) {
  std::string text(family_of(algorithm));
  const auto add_field = [&]<class Value>(std::string_view name, const Value& value) {
    if constexpr (Named<Value>) {
      text += fmt::format(" {}={}", name, name_of(value));
    } else {
      text += fmt::format(" {}={}", name, value);
    }
  };
  std::visit([&](const auto& one) { one.fields(one, add_field); }, algorithm);
  return text;
}

}  // namespace convolt
