// Lowers a normalisation to five axes, and merges those that every tensor steps through evenly.
#include "problem/norm_lowering.hpp"

#include <algorithm>
#include <utility>

namespace convolt {
namespace {

NormTensor lower_tensor(const View& view, int operand) {
  const auto stride = [&](std::size_t axis) { return view.sizes[axis] == 1 ? 0 : view.strides[axis]; };
  NormTensor tensor{.operand = operand, .sample = stride(0), .channel = stride(1), .alignment = view.alignment};
  const std::size_t rank = view.sizes.size() - 2;
  for (std::size_t axis = 0; axis < rank; ++axis) tensor.spatial[3 - rank + axis] = stride(2 + axis);
  return tensor;
}

void set_sizes(LoweredNorm& norm, const Dims& sizes) {
  norm.batch = sizes[0];
  norm.channels = sizes[1];
  std::copy_backward(sizes.begin() + 2, sizes.end(), norm.spatial.end());
}

void merge_axes(LoweredNorm& norm) {
  const std::array tensors{&norm.x, &norm.y, &norm.dy, &norm.dx, &norm.residual, &norm.dresidual};
  auto& sizes = norm.spatial;
  int inner = 2;  // the axis that is being grown
  for (int outer = 1; outer >= 0; --outer) {
    const std::int64_t size = std::exchange(sizes[outer], 1);
    const bool even = std::ranges::all_of(
        tensors, [&](const NormTensor* t) { return t->spatial[outer] == t->spatial[inner] * sizes[inner]; });
    if (size != 1 && sizes[inner] != 1 && !even) --inner;
    for (NormTensor* tensor : tensors) {
      const std::int64_t stride = std::exchange(tensor->spatial[outer], 0);
      if (sizes[inner] == 1) tensor->spatial[inner] = stride;
    }
    sizes[inner] *= size;
  }

  if (norm.mode != NormMode::per_activation || inner != 2) return;
  if (sizes[2] != 1) {
    const auto even = [&](const NormTensor* t) { return t->channel == t->spatial[2] * sizes[2]; };
    if (norm.channels != 1 && !std::ranges::all_of(tensors, even)) return;
    for (NormTensor* tensor : tensors) tensor->channel = std::exchange(tensor->spatial[2], 0);
    norm.channels *= std::exchange(sizes[2], 1);
  }
  norm.mode = NormMode::spatial;
}

}  // namespace

LoweredNorm lower(const NormProblem& problem) {
  LoweredNorm norm{.pass = problem.pass,
                   .mode = problem.mode,
                   .dtype = storage_of(problem.dtype),
                   .groups = problem.groups,
                   .activation = problem.activation,
                   .epsilon = problem.epsilon,
                   .momentum = problem.momentum};
  set_sizes(norm, problem.x.sizes);
  int index = 0;
  for (const NormOperand operand : norm_operands(problem)) {
    const NormVector parameter{index, storage_of(problem.parameter_dtype)};
    const NormVector running{index, storage_of(problem.running_dtype)};
    const NormVector saved{index, storage_of(problem.saved_dtype)};
    switch (operand) {
      case NormOperand::x: norm.x = lower_tensor(problem.x, index); break;
      case NormOperand::y: norm.y = lower_tensor(problem.y, index); break;
      case NormOperand::dy: norm.dy = lower_tensor(problem.y, index); break;
      case NormOperand::dx: norm.dx = lower_tensor(*problem.dx, index); break;
      case NormOperand::residual: norm.residual = lower_tensor(*problem.residual, index); break;
      case NormOperand::dresidual: norm.dresidual = lower_tensor(*problem.dresidual, index); break;
      case NormOperand::scale: norm.scale = parameter; break;
      case NormOperand::bias: norm.bias = parameter; break;
      case NormOperand::running_mean: norm.running_mean = running; break;
      case NormOperand::running_variance: norm.running_variance = running; break;
      case NormOperand::mean: norm.mean = saved; break;
      case NormOperand::inverse_deviation: norm.inverse_deviation = saved; break;
      case NormOperand::dscale: norm.dscale = parameter; break;
      case NormOperand::dbias: norm.dbias = parameter; break;
    }
    ++index;
  }
  merge_axes(norm);
  return norm;
}

LoweredNorm lower_bias_gradient(const ConvProblem& problem) {
  LoweredNorm norm{.pass = NormPass::backward_infer,
                   .dtype = storage_of(problem.dtype),
                   .dy = lower_tensor(problem.y, 0),
                   .dbias = {1, storage_of(problem.dtype)}};
  set_sizes(norm, problem.y.sizes);
  merge_axes(norm);
  return norm;
}

}  // namespace convolt
