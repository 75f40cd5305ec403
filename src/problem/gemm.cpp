// The rules, operands and identity of a GEMM over descriptors, and the one over strides that wraps it.
#include "convolt/gemm.hpp"

#include <algorithm>
#include <cstdlib>

#include "problem/checks.hpp"
#include "problem/operation.hpp"

namespace convolt {
namespace {

/// Refuses an output whose chain could send two coordinates to one element.
void check_written_once(const Descriptor& e) {
  for (const Descriptor::Transform& transform : e.transforms()) {
    if (const auto* broadcast = std::get_if<Descriptor::Broadcast>(&transform); broadcast && broadcast->length > 1) {
      refuse("e: broadcasts axis {}, but each element of the output may be written only once", broadcast->axis);
    }
    if (const auto* embed = std::get_if<Descriptor::Embed>(&transform)) {
      View spread{embed->lengths, embed->coefficients};
      for (std::int64_t& coefficient : spread.strides) coefficient = std::abs(coefficient);
      check_distinct("e", spread);
    }
  }
  check_distinct("e", e.view());
}

Descriptor describe(std::string_view name, const Matrix& matrix, const Dims& sizes) {
  check_sizes(name, sizes);
  const std::int64_t rows = sizes[matrix.transposed ? 2 : 1];
  const std::int64_t columns = sizes[matrix.transposed ? 1 : 2];
  const std::int64_t leading = matrix.leading.value_or(columns);
  if (leading < columns || leading > max_elements / std::max<std::int64_t>(rows, 1)) {
    refuse("{}: leading dimension is {}, but must be at least the {} elements of a row, and not overflow", name,
           leading, columns);
  }
  View view{sizes, {matrix.batch_stride.value_or(rows * leading), leading, 1}, matrix.alignment};
  if (matrix.transposed) std::swap(view.strides[1], view.strides[2]);
  return Descriptor(std::move(view));
}

void identify(const Descriptor& descriptor, Identity& identity) {
  identity(descriptor.view(), descriptor.transforms().size());
  for (const Descriptor::Transform& transform : descriptor.transforms()) {
    identity(transform.index());
    if (const auto* pad = std::get_if<Descriptor::Pad>(&transform)) {
      identity(pad->axis, pad->before, pad->after);
    } else if (const auto* embed = std::get_if<Descriptor::Embed>(&transform)) {
      identity(embed->axis, embed->lengths, embed->coefficients, embed->origin);
    } else if (const auto* merge = std::get_if<Descriptor::Merge>(&transform)) {
      identity(merge->groups);
    } else {
      const auto& broadcast = std::get<Descriptor::Broadcast>(transform);
      identity(broadcast.axis, broadcast.length);
    }
  }
}

}  // namespace

GemmProblem gemm_problem(const StridedGemm& gemm) {
  GemmProblem problem{.dtype = gemm.dtype,
                      .a = describe("a", gemm.a, {gemm.batch, gemm.m, gemm.k}),
                      .b = describe("b", gemm.b, {gemm.batch, gemm.k, gemm.n}).merge({{0}, {2}, {1}}),
                      .e = describe("c", gemm.c, {gemm.batch, gemm.m, gemm.n}),
                      .epilogue = {.alpha = gemm.alpha}};
  if (gemm.beta != 0) {
    problem.epilogue.terms.push_back({.dtype = storage_of(gemm.dtype), .coefficient = gemm.beta});
    problem.d.push_back(problem.e);
  }
  return problem;
}

std::vector<Operand> operands_of(const GemmProblem& problem) {
  const auto memory = [](const Descriptor& descriptor) {
    const bool used = !std::ranges::contains(descriptor.lengths(), 0);
    return View{{used ? descriptor.span() : 0}, {1}, descriptor.alignment()};
  };
  std::vector<Operand> all{{"a", Access::read, problem.dtype, memory(problem.a)},
                           {"b", Access::read, problem.dtype, memory(problem.b)},
                           {"e", Access::write, problem.dtype, memory(problem.e)}};
  for (std::size_t term = 0; term < problem.d.size(); ++term) {
    const DataType dtype = problem.epilogue.terms[term].dtype;
    const bool like_e = problem.d[term] == problem.e && storage_of(dtype) == storage_of(problem.dtype);
    all.push_back({fmt::format("d{}", term), Access::read, dtype, memory(problem.d[term]), like_e ? 2 : -1});
  }
  return all;
}

void check_operation(const GemmProblem& problem) {
  check_epilogue(problem.epilogue, problem.d.size());
  const auto check = [](std::string_view name, const Descriptor& descriptor, DataType dtype) {
    if (descriptor.lengths().size() != 3) {
      refuse("{}: has {} axes, but must have 3: batch, rows and columns", name, descriptor.lengths().size());
    }
    check_view(name, descriptor.view(), dtype);
    return descriptor.lengths();
  };
  const Dims a = check("a", problem.a, problem.dtype);
  const Dims b = check("b", problem.b, problem.dtype);
  if (a[0] != b[0] || a[2] != b[2]) {
    refuse("b: has lengths {}, but must share its batch and its last axis with a, {}", dims_text(b), dims_text(a));
  }
  const Dims output{a[0], a[1], b[1]};
  const auto check_output = [&](std::string_view name, const Descriptor& descriptor, DataType dtype) {
    if (check(name, descriptor, dtype) != output) {
      refuse("{}: has lengths {}, but a and b give {}", name, dims_text(descriptor.lengths()), dims_text(output));
    }
  };
  check_output("e", problem.e, problem.dtype);
  for (std::size_t term = 0; term < problem.d.size(); ++term) {
    check_output(fmt::format("d{}", term), problem.d[term], problem.epilogue.terms[term].dtype);
  }
  check_sizes("e", output);
  if (!std::ranges::contains(output, 0)) check_written_once(problem.e);
}

Work work_of(const GemmProblem& problem) {
  double flops = 2 * static_cast<double>(problem.a.lengths()[2]);
  for (const std::int64_t length : problem.e.lengths()) flops *= static_cast<double>(length);
  return {flops, bytes_of(operands_of(problem))};
}

/// A comment, since no line of text can replay a chain of transforms.
std::string text_of(const GemmProblem& problem) {
  const Dims& output = problem.e.lengths();
  return fmt::format("# gemm over descriptors: batch={} m={} n={} k={} dtype={}", output[0], output[1], output[2],
                     problem.a.lengths()[2], name_of(problem.dtype));
}

void identify(const GemmProblem& problem, Identity& identity) {
  identity(problem.dtype, problem.epilogue);
  for (const Descriptor* descriptor : {&problem.a, &problem.b, &problem.e}) identify(*descriptor, identity);
  for (const Descriptor& d : problem.d) identify(d, identity);
}

}  // namespace convolt
