// Lowers a convolution to three axes and undoes its transposition.
#include "problem/lowering.hpp"

#include <ranges>
#include <set>

#include <utility>

#include "problem/conv.hpp"

namespace convolt {
namespace {

ConvTensor lower_tensor(const View& view, int operand) {
  const auto stride = [&](std::size_t axis) { return view.sizes[axis] == 1 ? 0 : view.strides[axis]; };
  ConvTensor tensor{.operand = operand, .outer = stride(0), .channel = stride(1), .alignment = view.alignment};
  const std::size_t rank = view.sizes.size() - 2;
  for (std::size_t axis = 0; axis < rank; ++axis) tensor.spatial[3 - rank + axis] = stride(2 + axis);
  return tensor;
}

std::int64_t on_axis(const Dims& values, std::size_t axis, std::int64_t otherwise) {
  return values.empty() ? otherwise : values[values.size() == 1 ? 0 : axis];
}

}  // namespace

std::vector<PhaseRun> phase_runs(const ConvAxis& axis) {
  const std::int64_t stride = axis.stride;
  const std::set<std::int64_t> edges{0, axis.taps % stride, axis.pad % stride, (axis.input + axis.pad) % stride,
                                     stride};
  std::vector<PhaseRun> runs;
  for (const auto [first, end] : std::views::pairwise(edges)) {
    const auto below = [&](std::int64_t limit) { return limit > first ? (limit - first - 1) / stride + 1 : 0; };
    const std::int64_t rows = below(axis.input + axis.pad) - below(axis.pad);
    if (rows > 0) runs.push_back({first, end - first, below(axis.pad), rows, below(axis.taps)});
  }
  return runs;
}

LoweredConv lower(const ConvProblem& problem) {
  const ConvGeometry& geometry = problem.geometry;
  const View& input = geometry.transposed ? problem.y : problem.x;
  const View& output = geometry.transposed ? problem.x : problem.y;
  LoweredConv conv{.pass = problem.pass,
                   .dtype = problem.dtype,
                   .batch = input.sizes[0],
                   .groups = geometry.groups,
                   .group_inputs = input.sizes[1] / geometry.groups,
                   .group_outputs = output.sizes[1] / geometry.groups,
                   .x = lower_tensor(problem.x, 0),
                   .w = lower_tensor(problem.w, 1),
                   .y = lower_tensor(problem.y, 2),
                   .epilogue = problem.epilogue};
  if (geometry.transposed) {
    std::swap(conv.x, conv.y);
    if (problem.pass == Pass::forward) conv.pass = Pass::backward_data;
    if (problem.pass == Pass::backward_data) conv.pass = Pass::forward;
  }
  const std::size_t rank = input.sizes.size() - 2;
  for (std::size_t index = 0; index < rank; ++index) {
    ConvAxis& axis = conv.axes[3 - rank + index];
    axis = {.input = input.sizes[2 + index],
            .output = output.sizes[2 + index],
            .taps = problem.w.sizes[2 + index],
            .stride = on_axis(geometry.stride, index, 1),
            .dilation = on_axis(geometry.dilation, index, 1),
            .pad = on_axis(geometry.pad, index, 0)};
    if (axis.taps == 1) axis.dilation = 1;
  }
  for (const View& d : problem.d) conv.d.push_back(lower_tensor(d, 3 + static_cast<int>(conv.d.size())));
  if (problem.with_dbias && !geometry.transposed) conv.dbias = dbias_operand(problem);
  return conv;
}

}  // namespace convolt
