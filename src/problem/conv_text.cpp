// The lines `conv` and `conv_transpose`, read and printed.
#include <algorithm>

#include "problem/checks.hpp"
#include "problem/conv.hpp"
#include "problem/operation.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

Dims spatial(const View& view) { return {view.sizes.begin() + 2, view.sizes.end()}; }

std::int64_t read_count(Words& words, std::string_view key) {
  const std::int64_t count = words.integer(key);
  if (count < 0) refuse("{}: is {}, but must not be negative", key, count);
  return count;
}

/// Nothing if the values are the default; one number if they are all alike.
std::string axes_text(std::string_view key, const Dims& values, const Dims& usual) {
  if (values == usual) return "";
  const bool alike = std::ranges::count(values, values[0]) == std::ssize(values);
  return fmt::format(" {}={}", key, dims_text(alike ? Dims{values[0]} : values));
}

std::string layout_text(const ConvProblem& problem, Layout layout) {
  const auto view = [&](std::string_view name, const View& one) {
    return view_text(name, one, packed(one.sizes, layout));
  };
  const std::string inputs = problem.pass == Pass::backward_bias ? "" : view("x", problem.x) + view("w", problem.w);
  return fmt::format(" layout={}{}{}", name_of(layout), inputs, view("y", problem.y));
}

std::string shape_text(const ConvProblem& problem) {
  const Dims& y = problem.y.sizes;
  if (problem.pass == Pass::backward_bias) {
    return fmt::format("conv n={} c=1 k={} input={} filter=1", y[0], y[1], dims_text(spatial(problem.y)));
  }
  const ConvGeometry geometry = expand(problem.geometry, y.size() - 2);
  const ConvGeometry usual = expand({}, y.size() - 2);
  return fmt::format("{} n={} c={} k={}{} input={} filter={}{}{}{}{}{}",
                     geometry.transposed ? "conv_transpose" : "conv", y[0], problem.x.sizes[1], y[1],
                     axes_text("groups", {geometry.groups}, {1}), dims_text(spatial(problem.x)),
                     dims_text(spatial(problem.w)), axes_text("stride", geometry.stride, usual.stride),
                     axes_text("pad", geometry.pad, usual.pad), axes_text("pad_end", geometry.pad_end, geometry.pad),
                     axes_text("dilation", geometry.dilation, usual.dilation),
                     axes_text("output_pad", geometry.output_pad, usual.output_pad));
}

}  // namespace

std::vector<Problem> read_conv(Words& words, const TextDefaults& line) {
  const std::int64_t n = read_count(words, "n");
  const std::int64_t c = read_count(words, "c");
  const std::int64_t k = read_count(words, "k");
  const Dims input = words.dims("input");
  if (input.size() > 3) refuse("input: is {}, but may have 1 to 3 axes", dims_text(input));
  Dims filter = words.dims("filter");
  if (filter.size() == 1) filter.resize(input.size(), filter[0]);
  if (filter.size() != input.size()) {
    refuse("filter: is {}, but needs one value, or one for each axis of input={}", dims_text(filter), dims_text(input));
  }
  check_sizes("input", input);
  check_sizes("filter", filter);
  const ConvGeometry geometry = expand({.stride = words.dims("stride", Dims{}),
                                        .pad = words.dims("pad", Dims{}),
                                        .pad_end = words.dims("pad_end", Dims{}),
                                        .dilation = words.dims("dilation", Dims{}),
                                        .output_pad = words.dims("output_pad", Dims{}),
                                        .groups = words.integer("groups", 1),
                                        .transposed = words.first() == "conv_transpose"},
                                       input.size());
  const std::int64_t groups = geometry.groups;
  if (c % groups != 0 || k % groups != 0) refuse("groups: is {}, but must divide c={} and k={}", groups, c, k);

  const Dims x = with_leading({n, c}, input);
  const Dims w = with_leading(geometry.transposed ? Dims{c, k / groups} : Dims{k, c / groups}, filter);
  const Dims y = conv_output_sizes(x, w, geometry);
  const bool dbias = words.flag("dbias", false);
  std::vector<Problem> problems;
  for (const Pass pass : words.choices<Pass>("pass", {Pass::forward, Pass::backward_data, Pass::backward_weights})) {
    ConvProblem problem{.pass = pass,
                        .dtype = line.dtype,
                        .x = words.view("x", packed(x, line.layout)),
                        .w = words.view("w", packed(w, line.layout)),
                        .y = words.view("y", packed(y, line.layout)),
                        .geometry = geometry,
                        .with_dbias = dbias && pass == Pass::backward_weights};
    problem.epilogue = read_epilogue(words, {written_view(problem), 1, line.dtype}, problem.d);
    problems.emplace_back(std::move(problem));
  }
  return problems;
}

std::string text_of(const ConvProblem& problem) {
  const std::string layout = std::min(layout_text(problem, Layout::nhwc), layout_text(problem, Layout::nchw),
                                      [](const auto& one, const auto& other) { return one.size() < other.size(); });
  return fmt::format("{} pass={}{} dtype={}{}{}", shape_text(problem), name_of(problem.pass),
                     problem.with_dbias ? " dbias=1" : "", name_of(problem.dtype), layout,
                     epilogue_text(problem.epilogue, {written_view(problem), 1, problem.dtype}, problem.d));
}

}  // namespace convolt
