// A GEMM as the pipelines take it, and what they all ask about its axes.
#pragma once

#include <array>

#include "problem/gemm_form.hpp"
#include "runtime/program.hpp"

namespace convolt::gemm {

using Axes = std::vector<FormAxis>;

/// A second result: the sum along k of each line of one input, which is how dy gives a bias gradient.
struct LineSums {
  int operand;
  Address address;
};

struct Task {
  GemmForm form;
  std::array<Address, 3> addresses;  // of A, B and E
  const Epilogue* epilogue = nullptr;
  std::int64_t workspace = 0;  // bytes that repacked operands have taken
  std::optional<LineSums> line_sums;

  // A slice of k adds to the partial sums of the slices before it, and only the last one adds the splits up.
  bool continues_sums = false;
  bool leaves_sums = false;

  bool is_slice_of_k() const { return continues_sums || leaves_sums; }
  Axes& side(int operand) { return operand == GemmForm::a ? form.m : form.n; }
  const Axes& side(int operand) const { return operand == GemmForm::a ? form.m : form.n; }
  int size() const { return size_of(form.dtype); }
  bool is_general() const;
};

/// The reduced form if the kernels' tables hold it, else the general one.
Task make_task(const GemmProblem& problem, const std::array<int, 3>& operands);

/// With A and B, and so rows and columns, traded.
Task swapped(Task task);

inline auto all_axes(auto& form) { return std::array{&form.k, &form.m, &form.n, &form.batch}; }

inline bool is_bounded(const Step& step) { return step.bounds != Step{}.bounds; }
/// In any of A, B and E.
bool is_bounded(const FormAxis& axis);
bool moves(const Axes& axes, int operand, std::size_t bound);

struct Interval {
  std::int64_t low = 0;
  std::int64_t high = 0;

  void widen(std::int64_t by) { (by < 0 ? low : high) += by; }
};
/// The values that one of an operand's bounds takes.
Interval range_of(const GemmForm& form, int operand, std::size_t bound);

/// Drops an operand's bounds that no index breaks.
void drop_idle_bounds(GemmForm& form, int operand);

/// The least stride of any of the axes that the operand has; the largest number if there is none.
std::int64_t least_stride(const Axes& axes, int operand);
/// Whether E's elements are nearer to one another along its rows' axes than along its columns'.
inline bool runs_along_rows(const GemmForm& form) {
  return least_stride(form.m, GemmForm::e) < least_stride(form.n, GemmForm::e);
}

/// The widest access, in bytes, that may cover neighbouring indices of `axes`, one of the form's lists.
int vector_bytes(const GemmForm& form, int operand, const Axes& axes);

/// Of the steps along k, the share that reads anything but padding through one bound, when tiles cover `box` indices of
/// the row axis that moves it.
double kept_share(const Task& task, int operand, std::size_t bound, std::int64_t box);
/// The same through all the bounds that depend on no row, which tiles of any shape skip.
double phase_share(const Task& task);

/// Bytes of an operand that the product touches.
double footprint(const Task& task, int operand);

}  // namespace convolt::gemm
