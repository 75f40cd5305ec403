// A convolution's rules, operands and least work.
#include "problem/conv.hpp"

#include <algorithm>

#include "problem/checks.hpp"
#include "problem/operation.hpp"

namespace convolt {
namespace {

constexpr std::int64_t max_geometry = INT32_MAX;

Dims expand(std::string_view name, const Dims& values, std::size_t rank, std::int64_t least) {
  if (values.size() > 1 && values.size() != rank) {
    refuse("{}: is {}, but needs one value, or one for each of the {} spatial axes", name, dims_text(values), rank);
  }
  if (std::ranges::any_of(values, [&](std::int64_t value) { return value < least || value > max_geometry; })) {
    refuse("{}: is {}, but must be from {} to {}", name, dims_text(values), least, max_geometry);
  }
  return values.size() == rank ? values : Dims(rank, values.empty() ? least : values[0]);
}

void check_rank(std::string_view name, const Dims& sizes) {
  check_sizes(name, sizes);
  if (sizes.size() < 3 || sizes.size() > 5) {
    refuse("{}: is {}, but needs a batch, channels and 1 to 3 spatial axes", name, dims_text(sizes));
  }
}

std::int64_t output_channels(const Dims& x, const Dims& w, const ConvGeometry& geometry) {
  const std::int64_t groups = geometry.groups;
  if (x[1] % groups != 0) refuse("groups: is {}, but must divide the {} input channels", groups, x[1]);
  const std::int64_t needed = geometry.transposed ? x[1] : x[1] / groups;
  if (const int axis = geometry.transposed ? 0 : 1; w[axis] != needed) {
    refuse("w: is {}, but axis {} must be {} for {} input channels in {} groups", dims_text(w), axis, needed, x[1],
           groups);
  }
  if (geometry.transposed) return x[1] == 0 ? std::min(w[1], max_geometry) * groups : w[1] * groups;
  if (w[0] % groups != 0) refuse("groups: is {}, but must divide the {} output channels", groups, w[0]);
  return w[0];
}

std::int64_t output_extent(std::int64_t input, std::int64_t taps, const ConvGeometry& geometry, std::size_t axis) {
  if (taps < 1 || taps > max_geometry) refuse("filter: has extent {}, but must be from 1 to {}", taps, max_geometry);
  const std::int64_t stride = geometry.stride[axis];
  const std::int64_t reach = (taps - 1) * geometry.dilation[axis] + 1;
  const std::int64_t padding = geometry.pad[axis] + geometry.pad_end[axis];
  const std::int64_t extra = geometry.output_pad[axis];
  if (!geometry.transposed) {
    if (extra != 0) refuse("output_pad: is {}, but only a transposed convolution has one", extra);
    if (reach > input + padding) {
      refuse("filter: covers {} positions on spatial axis {}, but must fit the padded input's {}", reach, axis,
             input + padding);
    }
    return (input + padding - reach) / stride + 1;
  }
  if (extra >= std::max(stride, geometry.dilation[axis])) {
    refuse("output_pad: is {}, but must be less than the stride, {}, or the dilation, {}", extra, stride,
           geometry.dilation[axis]);
  }
  if (input < 1 || input > max_elements / stride) {
    refuse("input: has extent {}, but at stride {} must be from 1 to {}", input, stride, max_elements / stride);
  }
  const std::int64_t whole = (input - 1) * stride + reach + extra;
  if (padding >= whole)
    refuse("pad: trims {} positions from spatial axis {}, but it has only {}", padding, axis, whole);
  return whole - padding;
}

}  // namespace

ConvGeometry expand(const ConvGeometry& geometry, std::size_t rank) {
  if (geometry.groups < 1 || geometry.groups > max_geometry) {
    refuse("groups: is {}, but must be from 1 to {}", geometry.groups, max_geometry);
  }
  return {.stride = expand("stride", geometry.stride, rank, 1),
          .pad = expand("pad", geometry.pad, rank, 0),
          .pad_end = expand("pad_end", geometry.pad_end.empty() ? geometry.pad : geometry.pad_end, rank, 0),
          .dilation = expand("dilation", geometry.dilation, rank, 1),
          .output_pad = expand("output_pad", geometry.output_pad, rank, 0),
          .groups = geometry.groups,
          .transposed = geometry.transposed};
}

Dims conv_output_sizes(const Dims& x, const Dims& w, const ConvGeometry& geometry) {
  check_rank("x", x);
  check_sizes("w", w);
  if (w.size() != x.size()) refuse("w: is {}, but needs as many axes as x, {}", dims_text(w), dims_text(x));
  const ConvGeometry full = expand(geometry, x.size() - 2);
  Dims y{x[0], output_channels(x, w, full)};
  for (std::size_t axis = 2; axis < x.size(); ++axis) y.push_back(output_extent(x[axis], w[axis], full, axis - 2));
  check_sizes("y", y);
  return y;
}

const View& written_view(const ConvProblem& problem) {
  return *std::array{&problem.x, &problem.w, &problem.y}[written_operand(problem.pass)];
}

View along_axis(Dims sizes, std::size_t axis) {
  Dims strides(sizes.size());
  if (axis < strides.size()) strides[axis] = 1;
  return {std::move(sizes), std::move(strides)};
}

void add_bias(ConvProblem& problem, DataType dtype, int alignment) {
  problem.epilogue.terms.push_back({.dtype = dtype});
  problem.d.push_back(along_axis(written_view(problem).sizes, 1));
  problem.d.back().alignment = alignment;
}

void check_operation(const ConvProblem& problem) {
  if (problem.with_dbias && problem.pass != Pass::backward_weights)
    refuse("dbias: is asked of pass {}, but comes only with a weight gradient", name_of(problem.pass));
  if (problem.pass == Pass::backward_bias) {
    check_rank("dy", problem.y.sizes);
    if (problem.epilogue != Epilogue{} || !problem.d.empty()) refuse("epilogue: is set, but a bias gradient has none");
    return;
  }
  const Dims sizes = conv_output_sizes(problem.x.sizes, problem.w.sizes, problem.geometry);
  if (problem.y.sizes != sizes) {
    refuse("{}: is {}, but x, w and the geometry give {}", problem.pass == Pass::forward ? "y" : "dy",
           dims_text(problem.y.sizes), dims_text(sizes));
  }
  if (problem.with_dbias && problem.x.sizes[1] == 0) refuse("dbias: needs a pass of its own where x has no channels");
  check_epilogue(problem.epilogue, problem.d, written_view(problem).sizes);
}

std::vector<Operand> operands_of(const ConvProblem& problem) {
  const DataType dtype = problem.dtype;
  if (problem.pass == Pass::backward_bias) {
    const View bias{.sizes = {problem.y.sizes[1]}, .strides = {1}, .alignment = size_of(dtype)};
    return {{"dy", Access::read, dtype, problem.y}, {"dbias", Access::write, dtype, bias}};
  }
  std::vector<Operand> operands{{"x", Access::read, dtype, problem.x},
                                {"w", Access::read, dtype, problem.w},
                                {"y", Access::read, dtype, problem.y}};
  const int written = written_operand(problem.pass);
  operands[written].access = Access::write;
  if (problem.pass != Pass::forward) {
    for (const int gradient : {written, 2}) operands[gradient].name.insert(0, 1, 'd');
  }
  append_terms(operands, written, problem.epilogue, problem.d);
  if (problem.with_dbias) operands.push_back(operands_of(bias_gradient_of(problem)).back());
  return operands;
}

Work work_of(const ConvProblem& problem) {
  Work least{.bytes = bytes_of(operands_of(problem))};
  if (problem.pass == Pass::backward_bias) return least;
  const auto& [x, w, y] = std::tie(problem.x.sizes, problem.w.sizes, problem.y.sizes);
  least.flops = 2 * static_cast<double>((problem.geometry.transposed ? problem.x : problem.y).count());
  for (std::size_t axis = 1; axis < w.size(); ++axis) least.flops *= static_cast<double>(w[axis]);
  if (problem.geometry.transposed || problem.pass == Pass::backward_data) return least;

  double read = 1;  // a stride longer than the filter skips part of x
  for (std::size_t axis = 2; axis < x.size(); ++axis) {
    read *= std::min(1.0, static_cast<double>(y[axis]) * static_cast<double>(w[axis]) / static_cast<double>(x[axis]));
  }
  least.bytes -= (1 - read) * bytes_of({{.dtype = problem.dtype, .view = problem.x}});
  return least;
}

void identify(const ConvProblem& problem, Identity& identity) {
  const ConvGeometry& geometry = problem.geometry;
  identity(problem.pass, problem.dtype, problem.x, problem.w, problem.y, geometry.stride, geometry.pad,
           geometry.pad_end, geometry.dilation, geometry.output_pad, geometry.groups, geometry.transposed,
           problem.epilogue, problem.d, problem.with_dbias);
}

}  // namespace convolt
