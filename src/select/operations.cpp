// Turns tensors into a problem, and runs its cached plan.
#include "convolt/operations.hpp"

#include "convolt/plan.hpp"
#include "problem/checks.hpp"
#include "problem/conv.hpp"

namespace convolt {
namespace {

/// The size and stride of each axis that moves through memory.
std::vector<std::pair<std::int64_t, std::int64_t>> moving_axes(const View& view) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] > 1 && view.strides[axis] != 0) axes.emplace_back(view.sizes[axis], view.strides[axis]);
  }
  return axes;
}

/// Under a descriptor, a tensor is only memory.
void check_fits(const Tensor& tensor, const Operand& operand, bool only_memory) {
  const View view = tensor.view();
  if (storage_of(tensor.dtype) != storage_of(operand.dtype)) {
    refuse("{}: is {}, but must be {}; types cannot be mixed", operand.name, name_of(tensor.dtype),
           name_of(storage_of(operand.dtype)));
  }
  if (view == operand.view) return;
  check_view(operand.name, view, tensor.dtype);
  if (view.span() < operand.view.span() ||
      (!only_memory && operand.view.count() > 0 && moving_axes(view) != moving_axes(operand.view))) {
    refuse("{}: has sizes {} and strides {}, but the problem needs sizes {} and strides {}", operand.name,
           dims_text(view.sizes), dims_text(view.strides), dims_text(operand.view.sizes),
           dims_text(operand.view.strides));
  }
}

DataType product_type(std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype == DataType::tf32 && tensors[0].dtype == DataType::f32) return DataType::tf32;
  }
  return tensors[0].dtype;
}

View broadcast(std::string_view name, const Tensor& tensor, const Dims& sizes) {
  const View view = tensor.view();
  check_view(name, view, tensor.dtype);
  View wide{sizes, Dims(sizes.size()), view.alignment};
  for (std::size_t back = 1; back <= view.sizes.size(); ++back) {
    const std::size_t axis = view.sizes.size() - back;
    if (back > sizes.size() || (view.sizes[axis] != 1 && view.sizes[axis] != sizes[sizes.size() - back])) {
      refuse("{}: is {}, but must broadcast to the output's {}", name, dims_text(view.sizes), dims_text(sizes));
    }
    if (view.sizes[axis] != 1) wide.strides[sizes.size() - back] = view.strides[axis];
  }
  return wide;
}

View bias_view(const Tensor& bias, const Dims& sizes, std::size_t axis) {
  const View view = bias.view();
  check_view("bias", view, bias.dtype);
  if (axis >= sizes.size() || view.sizes != Dims{sizes[axis]}) {
    refuse("bias: is {}, but must be a vector with one value for each channel of the output, {}", dims_text(view.sizes),
           dims_text(sizes));
  }
  View wide = along_axis(sizes, axis);
  wide.strides[axis] = view.strides[0];
  wide.alignment = view.alignment;
  return wide;
}

/// Completes a problem with its type and epilogue, and runs it.
template <class Product>
void run_fused(Product problem, std::vector<Tensor> tensors, const Dims& output, std::size_t channel_axis,
               const Fusion& fusion, const RunOptions& options) {
  problem.dtype = product_type(tensors);
  problem.epilogue = {.alpha = fusion.alpha, .activation = fusion.activation};
  const auto add = [&](const TensorTerm& term, View view) {
    problem.epilogue.terms.push_back({term.combine, term.tensor.dtype, term.coefficient});
    problem.d.push_back(std::move(view));
    tensors.push_back(term.tensor);
  };
  if (fusion.bias) add({*fusion.bias}, bias_view(*fusion.bias, output, channel_axis));
  for (const TensorTerm& term : fusion.terms) add(term, broadcast("term", term.tensor, output));
  run(std::move(problem), tensors, options);
}

void run_conv(Pass pass, std::vector<Tensor> tensors, const ConvGeometry& geometry, const Fusion& fusion,
              const RunOptions& options) {
  ConvProblem problem{
      .pass = pass, .x = tensors[0].view(), .w = tensors[1].view(), .y = tensors[2].view(), .geometry = geometry};
  const Dims output = written_view(problem).sizes;
  run_fused(std::move(problem), std::move(tensors), output, 1, fusion, options);
}

}  // namespace

void run(const Problem& problem, std::span<const Tensor> tensors, const RunOptions& options) {
  if (tensors.empty()) refuse("tensors: none is given, but every problem has operands");
  const Device& device = tensors[0].device;
  const Plan plan = cached_plan(problem, device, options.workspace_limit);
  const std::vector<Operand> wanted = operands(problem);
  if (tensors.size() != wanted.size()) {
    refuse("tensors: {} are given, but the problem has {} operands", tensors.size(), wanted.size());
  }
  std::vector<const void*> addresses;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].device != device) {
      refuse("{}: is on {}, but {} is on {}; all must be on one device", wanted[index].name,
             to_string(tensors[index].device), wanted[0].name, to_string(device));
    }
    check_fits(tensors[index], wanted[index], std::holds_alternative<GemmProblem>(problem));
    addresses.push_back(tensors[index].data);
  }

  const std::size_t bytes = plan.workspace_size();
  if (bytes == 0 || options.allocate_workspace) {
    plan.run(addresses, bytes == 0 ? nullptr : options.allocate_workspace(bytes), options.stream);
    return;
  }
  const Buffer workspace(device, bytes);
  plan.run(addresses, workspace.data(), options.stream);
  synchronize(device, options.stream);
}

void conv(const Tensor& x, const Tensor& w, const Tensor& y, const ConvGeometry& geometry, const Fusion& fusion,
          const RunOptions& options) {
  run_conv(Pass::forward, {x, w, y}, geometry, fusion, options);
}

void conv_transpose(const Tensor& x, const Tensor& w, const Tensor& y, ConvGeometry geometry, const Fusion& fusion,
                    const RunOptions& options) {
  geometry.transposed = true;
  conv(x, w, y, geometry, fusion, options);
}

void conv_backward_data(const Tensor& dy, const Tensor& w, const Tensor& dx, const ConvGeometry& geometry,
                        const Fusion& fusion, const RunOptions& options) {
  run_conv(Pass::backward_data, {dx, w, dy}, geometry, fusion, options);
}

void conv_backward_weights(const Tensor& x, const Tensor& dy, const Tensor& dw, const ConvGeometry& geometry,
                           const Fusion& fusion, const RunOptions& options) {
  run_conv(Pass::backward_weights, {x, dw, dy}, geometry, fusion, options);
}

void conv_backward_bias(const Tensor& dy, const Tensor& dbias, const RunOptions& options) {
  run(ConvProblem{.pass = Pass::backward_bias, .dtype = dy.dtype, .y = dy.view()}, std::array{dy, dbias}, options);
}

void conv_backward_parameters(const Tensor& x, const Tensor& dy, const Tensor& dw, const Tensor& dbias,
                              const ConvGeometry& geometry, const RunOptions& options) {
  const std::vector tensors{x, dw, dy, dbias};
  run(ConvProblem{.pass = Pass::backward_weights,
                  .dtype = product_type(tensors),
                  .x = x.view(),
                  .w = dw.view(),
                  .y = dy.view(),
                  .geometry = geometry,
                  .with_dbias = true},
      tensors, options);
}

void gemm(const Tensor& a, const Tensor& b, const Tensor& c, const Fusion& fusion, const RunOptions& options) {
  // An einsum would broadcast a K of 1, where a product of matrices must not.
  if (a.sizes.size() < 2 || b.sizes.size() < 2 || a.sizes.back() != b.sizes[b.sizes.size() - 2]) {
    refuse("a and b: are {} and {}, but must be (..., M, K) and (..., K, N)", dims_text(a.sizes), dims_text(b.sizes));
  }
  einsum("...mk,...kn->...mn", a, b, c, fusion, options);
}

void einsum(std::string_view equation, const Tensor& a, const Tensor& b, const Tensor& out, const Fusion& fusion,
            const RunOptions& options) {
  run_fused(ContractionProblem{.equation = std::string(equation), .a = a.view(), .b = b.view(), .e = out.view()},
            {a, b, out}, out.sizes, out.sizes.size() - 1, fusion, options);
}

}  // namespace convolt
