// Bounds the workspace: a task whose repacked operands would be large is done in slices, which take turns in it.
#include "families/gemm/slices.hpp"

#include <algorithm>

namespace convolt::gemm {
namespace {

constexpr std::int64_t most_slices = 256;

struct Cut {
  Axes GemmForm::* list;
  std::size_t axis;
  std::int64_t grain;  // a slice begins at a multiple of this, which keeps vectors whole
};

/// Along the list with the most indices: its slowest axis that leaves slices much thicker than their halos, or else
/// its longest.
Cut cut_for(const GemmForm& form, std::int64_t slices) {
  const auto list = std::ranges::max({&GemmForm::batch, &GemmForm::m, &GemmForm::n, &GemmForm::k}, {},
                                     [&](auto member) { return extent(form.*member); });
  const Axes& axes = form.*list;
  auto chosen = std::ranges::max_element(axes, {}, &FormAxis::length);
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    if (axis->length >= slices * (is_bounded(*axis) ? 16 : 2)) chosen = axis;
  }
  return {list, static_cast<std::size_t>(chosen - axes.begin()), chosen->length >= slices * 512 ? 64 : 1};
}

/// Narrows an operand's bounds to what is reached. False if a bound then admits nothing.
bool crop(GemmForm& form, int operand) {
  FormOperand& whole = form.operands[operand];
  for (std::size_t bound = 0; bound < whole.limits.size(); ++bound) {
    const Interval range = range_of(form, operand, bound);
    const std::int64_t first = std::max<std::int64_t>(range.low, 0);
    whole.limits[bound] = std::min(whole.limits[bound], range.high + 1) - first;
    whole.origin.bounds[bound] -= first;
  }
  return std::ranges::all_of(whole.limits, [](std::int64_t limit) { return limit > 0; });
}

/// Whether slices' parts of E are boxes that do not interleave, so that each may be copied back whole.
bool parts_output(const GemmForm& form, const FormAxis& axis) {
  for (std::size_t bound = 0; bound < form.operands[GemmForm::e].limits.size(); ++bound) {
    const Interval range = range_of(form, GemmForm::e, bound);
    const std::int64_t step = axis.steps[GemmForm::e].bounds[bound];
    if (step != 0 && range.high + 1 - range.low != step * axis.length) return false;
  }
  return true;
}

/// The pipelines number rows and columns in the order of A's and B's strides, and partial sums lie by those numbers.
std::vector<Step> numbering(const Task& task) {
  std::vector<Step> steps;
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    Axes side = task.side(operand);
    order_by(side, operand);
    for (const FormAxis& axis : side) steps.push_back(axis.steps[GemmForm::e]);
  }
  return steps;
}

std::vector<Repacked> sliced(const Task& task, std::int64_t count, const GemmAlgorithm& algorithm, bool covers_output,
                             const Chip& chip) {
  const Cut cut = cut_for(task.form, count);
  const FormAxis& axis = (task.form.*cut.list)[cut.axis];
  const bool along_k = cut.list == &GemmForm::k;
  const Repacked refusal{"large repacked operands need an axis to be sliced along"};
  if (axis.length < 2 * count || (algorithm.repack_e && (along_k || !parts_output(task.form, axis)))) return {refusal};
  const auto start = [&](std::int64_t index) {
    return index == count ? axis.length : axis.length / cut.grain * index / count * cut.grain;
  };
  std::vector<Repacked> slices;
  std::int64_t workspace = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    Task slice = task;
    slice.line_sums.reset();
    (slice.form.*cut.list)[cut.axis].length = start(index + 1) - start(index);
    for (int operand = 0; operand < std::ssize(slice.form.operands); ++operand) {
      Step& origin = slice.form.operands[operand].origin;
      origin = origin + axis.steps[operand] * start(index);
      if (!crop(slice.form, operand)) return {refusal};
    }
    slice.continues_sums = along_k && index > 0;
    slice.leaves_sums = along_k && index + 1 < count;
    slices.push_back(repack(slice, algorithm, covers_output, chip));
    if (slices.back().broken) return {slices.back()};
    if (along_k && numbering(slices.back().task) != numbering(slices[0].task)) return {refusal};
    workspace = std::max(workspace, slices.back().task.workspace);
  }
  for (Repacked& slice : slices) slice.task.workspace = workspace;  // partial sums lie after it
  return slices;
}

}  // namespace

std::vector<Repacked> repack_in_slices(const Task& task, const GemmAlgorithm& algorithm, bool covers_output,
                                       const Chip& chip) {
  const std::int64_t budget = chip.offset_limit / 10;  // 205 MiB, which leaves room for partial sums within 256
  std::vector<Repacked> slices{repack(task, algorithm, covers_output, chip)};
  for (std::int64_t count = 1; !slices[0].broken && slices[0].task.workspace > budget;) {
    count = std::max(count + count / 8 + 1,
                     tile::ceil_div(std::min(slices[0].task.workspace, budget * most_slices) * count, budget));
    if (count >= most_slices) return {{"repacked operands must take under 256 slices"}};
    slices = sliced(task, count, algorithm, covers_output, chip);
  }
  return slices;
}

}  // namespace convolt::gemm
