// The rules and operands of a contraction, and its descriptors for the universal GEMM.
#include "convolt/contraction.hpp"

#include <algorithm>

#include "problem/checks.hpp"
#include "problem/einsum.hpp"
#include "problem/operation.hpp"

namespace convolt {
namespace {

Dims sizes_of(const Einsum& einsum, std::string_view indices) {
  Dims sizes;
  for (const char index : indices) sizes.push_back(einsum.extents.at(index));
  return sizes;
}

/// An operand over three classes of index. One that it lacks or broadcasts has stride 0, and a repeated one walks the
/// diagonal.
Descriptor describe(const Einsum& einsum, const View& view, std::string_view indices,
                    const std::array<std::string_view, 3>& classes) {
  View spread{.alignment = view.alignment};
  std::vector<std::vector<int>> groups;
  for (const std::string_view members : classes) {
    groups.emplace_back();
    for (const char index : members) {
      groups.back().push_back(static_cast<int>(spread.sizes.size()));
      spread.sizes.push_back(einsum.extents.at(index));
      std::int64_t& stride = spread.strides.emplace_back();
      for (std::size_t axis = 0; axis < indices.size(); ++axis) {
        if (indices[axis] == index && view.sizes[axis] > 1) stride += view.strides[axis];
      }
    }
  }
  return Descriptor(std::move(spread)).merge(std::move(groups));
}

}  // namespace

Dims contraction_output_sizes(std::string_view equation, const Dims& a, const Dims& b) {
  const Einsum einsum = parse_einsum(equation, a, b);
  return sizes_of(einsum, einsum.indices[2]);
}

GemmProblem gemm_problem(const ContractionProblem& problem) {
  const Einsum einsum = parse_einsum(problem.equation, problem.a.sizes, problem.b.sizes);
  const auto& [a, b, e] = einsum.indices;
  const auto varies = [](const View& view, std::string_view indices, char index) {
    const std::size_t axis = indices.find(index);
    return axis != std::string_view::npos && view.sizes[axis] != 1 && view.strides[axis] != 0;
  };
  std::string batch, m, n, k;  // NOLINT(readability-isolate-declaration)
  for (const auto& [index, extent] : einsum.extents) {
    if (!e.contains(index)) {
      k += index;
    } else if (!varies(problem.b, b, index)) {
      m += index;
    } else {
      (varies(problem.a, a, index) ? batch : n) += index;
    }
  }
  GemmProblem gemm{.dtype = problem.dtype,
                   .a = describe(einsum, problem.a, a, {batch, m, k}),
                   .b = describe(einsum, problem.b, b, {batch, n, k}),
                   .e = describe(einsum, problem.e, e, {batch, m, n}),
                   .epilogue = problem.epilogue};
  for (const View& d : problem.d) gemm.d.push_back(describe(einsum, d, e, {batch, m, n}));
  return gemm;
}

std::vector<Operand> operands_of(const ContractionProblem& problem) {
  std::vector<Operand> all{{"a", Access::read, problem.dtype, problem.a},
                           {"b", Access::read, problem.dtype, problem.b},
                           {"e", Access::write, problem.dtype, problem.e}};
  append_terms(all, 2, problem.epilogue, problem.d);
  return all;
}

void check_operation(const ContractionProblem& problem) {
  const Einsum einsum = parse_einsum(problem.equation, problem.a.sizes, problem.b.sizes);
  const Dims output = sizes_of(einsum, einsum.indices[2]);
  if (problem.e.sizes != output) {
    refuse("e: has sizes {}, but '{}' gives {}", dims_text(problem.e.sizes), problem.equation, dims_text(output));
  }
  check_epilogue(problem.epilogue, problem.d, output);
  double terms = 1;
  for (const auto& [index, extent] : einsum.extents) terms *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  if (terms > 0x1p62) refuse("equation: '{}' has {:.3g} products, which overflows 64 bits", problem.equation, terms);
}

Work work_of(const ContractionProblem& problem) {
  double flops = 2;
  for (const auto& [index, extent] : parse_einsum(problem.equation, problem.a.sizes, problem.b.sizes).extents) {
    flops *= static_cast<double>(extent);
  }
  return {flops, bytes_of(operands_of(problem))};
}

void identify(const ContractionProblem& problem, Identity& identity) {
  identity(problem.dtype, problem.equation, problem.a, problem.b, problem.e, problem.epilogue, problem.d);
}

}  // namespace convolt
