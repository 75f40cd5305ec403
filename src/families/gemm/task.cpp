// A GEMM as the pipelines take it, and what they all ask about its axes.
#include "families/gemm/task.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "families/gemm/shapes.cuh"

namespace convolt::gemm {
namespace {

bool fits_tables(const GemmForm& form) {
  const auto output_axes = std::ssize(form.batch) + std::ssize(form.m) + std::ssize(form.n);
  const auto terms = std::ssize(form.operands) - GemmForm::first_d;
  if (form.k.size() > tile::gemm::max_k_axes || output_axes > tile::gemm::max_axes - tile::gemm::max_k_axes ||
      terms * (1 + output_axes) > tile::gemm::max_term_strides) {
    return false;
  }
  for (std::size_t bound = 0; bound < max_pads; ++bound) {
    if (moves(form.m, GemmForm::e, bound) && moves(form.n, GemmForm::e, bound)) return false;
    for (const Axes* axes : all_axes(form)) {
      for (const FormAxis& axis : *axes) {
        if (std::ranges::any_of(axis.steps,
                                [&](const Step& step) { return std::abs(step.bounds[bound]) > INT32_MAX; })) {
          return false;
        }
      }
    }
  }
  return true;
}

/// Of `count` values `first + index * step`, how many lie in [low, high].
std::int64_t count_within(std::int64_t first, std::int64_t step, std::int64_t count, const Interval& within) {
  if (step < 0) return count_within(-first, -step, count, {-within.high, -within.low});
  const auto below = [&](std::int64_t limit) {
    return limit <= first ? 0 : step == 0 ? count : std::min(count, tile::ceil_div(limit - first, step));
  };
  return below(within.high + 1) - below(within.low);
}

}  // namespace

bool Task::is_general() const {
  return std::ranges::any_of(form.operands, [](const FormOperand& operand) { return operand.general.has_value(); });
}

Task make_task(const GemmProblem& problem, const std::array<int, 3>& operands) {
  Task task{reduce(problem), {{{operands[0]}, {operands[1]}, {operands[2]}}}, &problem.epilogue};
  drop_idle_bounds(task.form, GemmForm::e);
  if (!fits_tables(task.form)) task.form = general_form(problem);
  return task;
}

Task swapped(Task task) {
  std::swap(task.form.m, task.form.n);
  std::swap(task.form.operands[GemmForm::a], task.form.operands[GemmForm::b]);
  std::swap(task.addresses[GemmForm::a], task.addresses[GemmForm::b]);
  if (task.line_sums) task.line_sums->operand ^= 1;
  for (Axes* axes : all_axes(task.form)) {
    for (FormAxis& axis : *axes) std::swap(axis.steps[GemmForm::a], axis.steps[GemmForm::b]);
  }
  return task;
}

bool is_bounded(const FormAxis& axis) {
  return std::ranges::any_of(axis.steps, [](const Step& step) { return is_bounded(step); });
}

bool moves(const Axes& axes, int operand, std::size_t bound) {
  return std::ranges::any_of(axes, [&](const FormAxis& axis) { return axis.steps[operand].bounds[bound] != 0; });
}

Interval range_of(const GemmForm& form, int operand, std::size_t bound) {
  const std::int64_t origin = form.operands[operand].origin.bounds[bound];
  Interval range{origin, origin};
  for (const Axes* axes : all_axes(form)) {
    for (const FormAxis& axis : *axes) range.widen(axis.steps[operand].bounds[bound] * (axis.length - 1));
  }
  return range;
}

void drop_idle_bounds(GemmForm& form, int operand) {
  FormOperand& whole = form.operands[operand];
  for (auto bound = std::ssize(whole.limits) - 1; bound >= 0; --bound) {
    const Interval range = range_of(form, operand, bound);
    if (range.low < 0 || range.high >= whole.limits[bound]) continue;
    const auto drop = [&](Step& step) { *std::shift_left(step.bounds.begin() + bound, step.bounds.end(), 1) = 0; };
    whole.limits.erase(whole.limits.begin() + bound);
    whole.bound_strides.erase(whole.bound_strides.begin() + bound);
    drop(whole.origin);
    for (Axes* axes : all_axes(form)) {
      for (FormAxis& axis : *axes) drop(axis.steps[operand]);
    }
  }
}

std::int64_t least_stride(const Axes& axes, int operand) {
  std::int64_t least = INT64_MAX;
  for (const FormAxis& axis : axes) {
    if (const std::int64_t stride = std::abs(axis.steps[operand].offset)) least = std::min(least, stride);
  }
  return least;
}

int vector_bytes(const GemmForm& form, int operand, const Axes& axes) {
  const FormOperand& whole = form.operands[operand];
  const int size = size_of(form.dtype);
  if (whole.general) return size;

  // Tiles skip the steps of k that a batch entry lacks, which would cut a run short.
  const auto may_be_trimmed = [&](const FormAxis& axis) {
    for (std::size_t bound = 0; bound < max_pads; ++bound) {
      for (const int input : {GemmForm::a, GemmForm::b}) {
        const bool by_rows = moves(input == GemmForm::a ? form.m : form.n, input, bound);
        if (&axes == &form.k && axis.steps[input].bounds[bound] != 0 && !by_rows) return true;
      }
    }
    return false;
  };
  std::int64_t run = 1;
  auto rest = axes.begin();
  for (; rest != axes.end() && rest->steps[operand] == Step{.offset = run} && !may_be_trimmed(*rest); ++rest) {
    run *= rest->length;
  }
  // A run may also move one bound, if padding then begins and ends between vectors.
  std::optional<std::size_t> moved;
  for (std::size_t bound = 0; bound < whole.limits.size() && run == 1 && !axes.empty(); ++bound) {
    Step unit{.offset = 1};
    unit.bounds[bound] = 1;
    if (rest->steps[operand] != unit || may_be_trimmed(*rest)) continue;
    moved = bound;
    run = std::gcd(rest++->length, whole.limits[bound]);
    break;
  }

  std::int64_t width = std::gcd(run, std::clamp(whole.alignment / size, 1, 16 / size));
  const auto align = [&](const Step& step) {
    width = std::gcd(std::gcd(width, step.offset), moved ? step.bounds[*moved] : 0);
  };
  align(whole.origin);
  for (const Axes* list : all_axes(form)) {
    for (auto axis = list == &axes ? rest : list->begin(); axis != list->end(); ++axis) align(axis->steps[operand]);
  }
  return static_cast<int>(width) * size;
}

double kept_share(const Task& task, int operand, std::size_t bound, std::int64_t box) {
  const FormOperand& whole = task.form.operands[operand];
  const auto coefficient = [&](const FormAxis& axis) { return axis.steps[operand].bounds[bound]; };
  Interval within{0, whole.limits[bound] - 1};
  std::int64_t step = 0;  // between tiles
  std::int64_t tiles = 1;
  double others = 1;  // tiles beyond those, which are taken to keep nothing: the gaps of a dilated filter
  for (const Axes* axes : {&task.side(operand), &task.form.batch}) {
    for (const FormAxis& axis : *axes) {
      if (coefficient(axis) == 0) continue;
      if (step != 0 || std::abs(coefficient(axis)) > within.high + 1) {
        others *= static_cast<double>(axis.length);
        continue;
      }
      const std::int64_t covered = axes == &task.form.batch ? 1 : box;
      step = coefficient(axis) * covered;
      tiles = tile::ceil_div(axis.length, covered);
      within.widen(-coefficient(axis) * (covered - 1));
    }
  }
  const auto tap = std::ranges::find_if(task.form.k, coefficient);
  const std::int64_t taps = tap == task.form.k.end() ? 1 : tap->length;
  constexpr std::int64_t samples = 16;
  std::int64_t kept = 0;
  std::int64_t tried = 0;
  for (std::int64_t index = 0; index < taps; index += tile::ceil_div(taps, samples), tried += tiles) {
    kept +=
        count_within(whole.origin.bounds[bound] + (index == 0 ? 0 : index * coefficient(*tap)), step, tiles, within);
  }
  return tried == 0 ? 1 : static_cast<double>(kept) / static_cast<double>(tried) / others;
}

double phase_share(const Task& task) {
  double share = 1;
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    for (std::size_t bound = 0; bound < task.form.operands[operand].limits.size(); ++bound) {
      if (!moves(task.side(operand), operand, bound)) share *= kept_share(task, operand, bound, 1);
    }
  }
  return share;
}

double footprint(const Task& task, int operand) {
  double bytes = task.size();
  std::array<double, max_bounds> reached{1, 1, 1, 1, 1};
  for (const Axes* axes : all_axes(task.form)) {
    for (const FormAxis& axis : *axes) {
      const Step& step = axis.steps[operand];
      const auto* bound = std::ranges::find_if(step.bounds, std::identity{});
      if (step != Step{})
        (is_bounded(step) ? reached[bound - step.bounds.begin()] : bytes) *= static_cast<double>(axis.length);
    }
  }
  const auto& limits = task.form.operands[operand].limits;
  for (std::size_t bound = 0; bound < limits.size(); ++bound) {
    bytes *= std::min(reached[bound], static_cast<double>(limits[bound]));
  }
  return bytes;
}

}  // namespace convolt::gemm
