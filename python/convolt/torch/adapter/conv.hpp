// Recipes for PyTorch's convolution and its gradients.
#pragma once

#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>

#include "call.hpp"

namespace convolt::pytorch {

inline bool tf32_allowed() { return at::globalContext().allowTF32CuDNN(at::Float32Op::CONV); }

/// The layout in which PyTorch itself would return this convolution's result and gradients.
inline Layout predicted_layout(at::Tensor x, at::Tensor w, const ConvGeometry& geometry) {
  // PyTorch copies a strided 1D input before it decides. Only the copy's strides matter, so it stays unwritten.
  if (x.dim() == 3 && !x.is_contiguous()) x = x.new_empty(x.sizes());
  const auto symbolic = [](const Dims& dims) { return c10::fromIntArrayRefSlow(dims); };
  const Dims output_pad = geometry.transposed ? geometry.output_pad : Dims{0};
  const auto backend = at::native::select_conv_backend(
      x, w, std::nullopt, symbolic(geometry.stride), symbolic(geometry.pad), symbolic(geometry.dilation),
      geometry.transposed, symbolic(output_pad), geometry.groups, std::nullopt);
  if (x.dim() == 3) {
    x = x.unsqueeze(2);
    w = w.unsqueeze(2);
  }
  return layout_of(at::native::_determine_backend_memory_format(x, w, backend));
}

/// The forward problem, with y laid out as PyTorch would.
inline std::pair<ConvProblem, Layout> conv_problem(const Call& call, const Argument& x, const Argument& w) {
  ConvProblem problem{.dtype = dtype_of(x.type()), .x = x.view(), .w = w.view()};
  w.require_type_of(x);
  if (problem.dtype == DataType::f32 && call.on_gpu() && call.value({"allow_tf32"}, tf32_allowed())) {
    problem.dtype = DataType::tf32;
  }
  const bool transposed = call.value<bool>({"transposed"});
  problem.geometry = {.stride = call.value<Dims>({"stride"}),
                      .pad = call.value<Dims>({"padding"}),
                      .dilation = call.value<Dims>({"dilation"}),
                      .output_pad = transposed ? call.value<Dims>({"output_padding"}) : Dims{},
                      .groups = call.value<std::int64_t>({"groups"}),
                      .transposed = transposed};
  Dims sizes = conv_output_sizes(problem.x.sizes, problem.w.sizes, problem.geometry);
  if (problem.x.sizes[1] == 0) throw InvalidArgument("input: has no channels, so PyTorch's result has none either");
  const Layout layout = predicted_layout(x.tensor, w.tensor, problem.geometry);
  problem.y = packed(std::move(sizes), layout);
  return {std::move(problem), layout};
}

/// A vector with a value for each channel of y, as a view with y's sizes.
inline View per_channel(const Argument& vector, const View& y) {
  View view = vector.view();
  if (view.sizes != Dims{y.sizes[1]}) {
    throw InvalidArgument(
        c10::str(vector.name, ": has sizes ", vector.tensor.sizes(), ", but must have [", y.sizes[1], "]"));
  }
  view.sizes = y.sizes;
  view.strides.assign(y.sizes.size(), 0);
  view.strides[1] = vector.tensor.stride(0);
  return view;
}

/// `activation((conv(input, weight) + bias) * scale + shift + residual)`. ATen's operator has the bias alone.
inline void conv_forward(Call& call) {
  const Argument x = call.tensor({"input"});
  const Argument w = call.tensor({"weight"});
  ConvProblem problem = conv_problem(call, x, w).first;
  std::vector<Slot> slots{x.slot, w.slot, call.result(0, problem.y, x.type())};
  const auto join = [&](const Argument& operand, Combine combine, View view) {
    problem.epilogue.terms.push_back({.combine = combine, .dtype = dtype_of(operand.type())});
    problem.d.push_back(std::move(view));
    slots.push_back(operand.slot);
  };
  if (const Argument bias = call.tensor({"bias"})) {
    bias.require_type_of(x);
    join(bias, Combine::add, per_channel(bias, problem.y));
  }
  if (const Argument scale = call.tensor({"scale"})) join(scale, Combine::multiply, per_channel(scale, problem.y));
  if (const Argument shift = call.tensor({"shift"})) join(shift, Combine::add, per_channel(shift, problem.y));
  if (const Argument residual = call.tensor({"residual"})) join(residual, Combine::add, residual.view());
  problem.epilogue.activation = activation_of(call);
  call.step(problem, slots);
}

inline void conv_backward(Call& call) {
  const Argument x = call.tensor({"input"});
  const Argument w = call.tensor({"weight"});
  const Argument dy = call.tensor({"grad_output"});
  dy.require_type_of(x);
  const auto [forward, layout] = conv_problem(call, x, w);
  const auto pass = [&, &forward = forward](Pass pass) {
    ConvProblem problem = forward;
    problem.pass = pass;
    problem.y = dy.view();
    return problem;
  };
  const auto wanted = call.value<std::array<bool, 3>>({"output_mask"});
  if (wanted[0]) {
    ConvProblem problem = pass(Pass::backward_data);
    problem.x = packed(forward.x.sizes, layout);
    call.step(problem, {call.result(0, problem.x, x.type()), w.slot, dy.slot});
  }
  const auto dbias = [&, &forward = forward] { return call.result(2, packed({forward.y.sizes[1]}), x.type()); };
  if (wanted[1]) {
    ConvProblem problem = pass(Pass::backward_weights);
    problem.w = packed(forward.w.sizes, layout);
    problem.with_dbias = wanted[2];
    std::vector<Slot> slots{x.slot, call.result(1, problem.w, x.type()), dy.slot};
    if (wanted[2]) slots.push_back(dbias());
    call.step(problem, slots);
  } else if (wanted[2]) {
    if (dy.view().sizes != forward.y.sizes) throw InvalidArgument("grad_output: must have the sizes of the output");
    call.step(pass(Pass::backward_bias), {dy.slot, dbias()});
  }
}

}  // namespace convolt::pytorch
