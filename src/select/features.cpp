// Models know a feature by its name, so one whose meaning changes needs a new name.
#include "select/features.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "convolt/builder.hpp"
#include "problem/gemm_form.hpp"
#include "problem/lowering.hpp"
#include "select/fields.hpp"

namespace convolt {
namespace {

struct List {
  void count(std::string name, auto value) {
    features.push_back({std::move(name), std::log2(1 + static_cast<float>(value))});
  }
  void kind(std::string name, std::string_view which) { features.push_back({name.append("=").append(which), 1}); }

  Features features;
};

/// The largest power of two, up to a cache line, that divides a run of elements.
int aligned_bytes(std::int64_t elements, DataType dtype) {
  return 1 << std::countr_zero(static_cast<std::uint64_t>(elements * size_of(dtype) | 128));
}

void add_product(List& list, std::int64_t batch, std::int64_t m, std::int64_t n, std::int64_t k, const Chip& chip) {
  list.count("products", batch);
  list.count("m", m);
  list.count("n", n);
  list.count("k", k);
  list.count("outputs_each", batch * m * n / chip.multiprocessors);
}

void add_convolution(List& list, const LoweredConv& conv, Layout layout, const Chip& chip) {
  const auto& [depth, height, width] = conv.axes;
  const std::int64_t inputs = conv.group_inputs;
  const std::int64_t outputs = conv.group_outputs;
  list.kind("pass", name_of(conv.pass));
  list.kind("layout", name_of(layout));
  list.kind("filter", conv.taps() == 1 ? "point" : depth.taps > 1 ? "volume" : height.taps > 1 ? "plane" : "line");
  list.kind("groups", conv.groups == 1 ? "one" : inputs * outputs == 1 ? "depthwise" : "several");
  list.count("batch", conv.batch);
  list.count("groups", conv.groups);
  list.count("group_inputs", inputs);
  list.count("group_outputs", outputs);
  list.count("depth", depth.output);
  list.count("height", height.output);
  list.count("width", width.output);
  list.count("taps", conv.taps());
  list.count("width_taps", width.taps);
  list.count("stride", depth.stride * height.stride * width.stride);
  list.count("dilation", depth.dilation * height.dilation * width.dilation);
  list.count("x_alignment", aligned_bytes(layout == Layout::nhwc ? conv.groups * inputs : width.input, conv.dtype));
  list.count("y_alignment", aligned_bytes(layout == Layout::nhwc ? conv.groups * outputs : width.output, conv.dtype));
  if (conv.pass == Pass::forward) {
    add_product(list, conv.groups, conv.batch * conv.output_pixels(), outputs, inputs * conv.taps(), chip);
  } else if (conv.pass == Pass::backward_data) {
    add_product(list, conv.groups, conv.batch * conv.input_pixels(), inputs, outputs * conv.taps(), chip);
  } else {
    add_product(list, conv.groups, inputs * conv.taps(), outputs, conv.batch * conv.output_pixels(), chip);
  }
}

void add_contraction(List& list, const GemmForm& form, const Chip& chip) {
  const auto major = [&](int operand) {
    const auto holds = [&](const std::vector<FormAxis>& axes) {
      return std::ranges::any_of(axes, [&](const FormAxis& axis) { return axis.steps[operand].offset == 1; });
    };
    return holds(form.m) ? "m" : holds(form.n) ? "n" : holds(form.k) ? "k" : "other";
  };
  list.kind("pass", "contraction");
  list.kind("a_major", major(GemmForm::a));
  list.kind("b_major", major(GemmForm::b));
  list.kind("e_major", major(GemmForm::e));
  add_product(list, extent(form.batch), extent(form.m), extent(form.n), extent(form.k), chip);
}

}  // namespace

Features features_of(const Problem& problem, const Chip& chip) {
  const Signature signature = signature_of(problem, chip.target);
  if (signature.operation == Operation::norm || signature.pass == Pass::backward_bias) return {};
  List list;
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) {
    add_convolution(list, lower(*conv), signature.layout, chip);
  } else if (const auto* contraction = std::get_if<ContractionProblem>(&problem)) {
    add_contraction(list, reduce(gemm_problem(*contraction)), chip);
  } else {
    add_contraction(list, reduce(std::get<GemmProblem>(problem)), chip);
  }
  // The chip enters only through ratios, so that one model serves all the chips of a target.
  const Work least = work(problem);
  list.kind("dtype", size_of(signature.dtype) == 2 ? "half" : name_of(signature.dtype));
  list.count("arithmetic_us", least.flops / chip.flops_per_microsecond(signature.dtype));
  list.count("memory_us", least.bytes / chip.bytes_per_microsecond);
  list.count("caches", least.bytes / static_cast<double>(chip.cache_bytes + 1));
  return list.features;
}

Features features_of(const Algorithm& algorithm) {
  List list;
  for (const auto& [name, value] : fields_of(algorithm)) {
    if (const int* number = std::get_if<int>(&value)) {
      list.count(std::string(name), *number);
    } else if (const bool* flag = std::get_if<bool>(&value)) {
      list.kind(std::string(name), *flag ? "true" : "false");
    } else {
      list.kind(std::string(name), std::get<std::string_view>(value));
    }
  }
  return list.features;
}

}  // namespace convolt
