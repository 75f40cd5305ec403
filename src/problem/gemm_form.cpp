// Reduces descriptors' chains to strides and bounds, and finds the axes that a GEMM's operands share.
#include "problem/gemm_form.hpp"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

namespace convolt {
namespace {

struct Digit {
  std::int64_t length;
  Step step;
};
/// One of a descriptor's axes as a mixed-radix number, fastest digit first.
using Digits = std::vector<Digit>;

struct Reduced {
  FormOperand operand;
  std::vector<Digits> axes;
};

void append(Digits& digits, const Digit& digit) {
  if (digit.length == 1) return;
  if (!digits.empty() && digits.back().step * digits.back().length == digit.step) {
    digits.back().length *= digit.length;
  } else {
    digits.push_back(digit);
  }
}

/// Removes the fastest `length` indices of an axis, if they end on a digit or divide one.
std::optional<Digits> take(Digits& digits, std::int64_t length) {
  Digits taken;
  while (length > 1) {
    if (digits.empty()) return std::nullopt;
    Digit& first = digits.front();
    const std::int64_t part = std::min(first.length, length);
    if (first.length % part != 0 || length % part != 0) return std::nullopt;
    taken.push_back({part, first.step});
    first = {first.length / part, first.step * part};
    if (first.length == 1) digits.erase(digits.begin());
    length /= part;
  }
  return taken;
}

// Each `apply` is false if the result has no reduced form.

bool apply(Reduced& reduced, const Descriptor::Pad& pad) {
  Digits& digits = reduced.axes[pad.axis];
  auto& limits = reduced.operand.limits;
  if (digits.size() > 1 || limits.size() == max_pads) return false;
  Step step = digits.empty() ? Step{} : digits[0].step;
  step.bounds[limits.size()] = 1;
  limits.push_back(pad.length);
  reduced.operand.bound_strides.push_back(step.offset);
  reduced.operand.origin = reduced.operand.origin + step * -pad.before;
  digits.clear();
  append(digits, {pad.before + pad.length + pad.after, step});
  return true;
}

bool apply(Reduced& reduced, const Descriptor::Embed& embed) {
  Digits digits = std::move(reduced.axes[embed.axis]);
  std::vector<Digits> parts(embed.lengths.size());
  if (digits.size() <= 1) {
    const Step step = digits.empty() ? Step{} : digits[0].step;
    reduced.operand.origin = reduced.operand.origin + step * embed.origin;
    for (std::size_t part = 0; part < parts.size(); ++part) {
      append(parts[part], {embed.lengths[part], step * embed.coefficients[part]});
    }
  } else {  // several digits can only be dealt out
    std::int64_t weight = 1;
    for (std::size_t part = parts.size(); part-- > 0; weight *= embed.lengths[part]) {
      auto taken = take(digits, embed.lengths[part]);
      if (!taken || embed.coefficients[part] != weight) return false;
      parts[part] = std::move(*taken);
    }
    if (embed.origin != 0) return false;
  }
  reduced.axes.insert(reduced.axes.erase(reduced.axes.begin() + embed.axis), parts.begin(), parts.end());
  return true;
}

void apply(Reduced& reduced, const Descriptor::Merge& merge) {
  std::vector<Digits> axes(merge.groups.size());
  for (std::size_t group = 0; group < axes.size(); ++group) {
    for (auto axis = merge.groups[group].rbegin(); axis != merge.groups[group].rend(); ++axis) {
      for (const Digit& digit : reduced.axes[*axis]) append(axes[group], digit);
    }
  }
  reduced.axes = std::move(axes);
}

/// A packed operand with a descriptor's lengths, whose elements are `stride` apart.
Reduced as_packed(const Descriptor& descriptor, std::int64_t stride) {
  Reduced reduced{{.alignment = descriptor.alignment()}, std::vector<Digits>(3)};
  for (int axis = 2; axis >= 0; stride *= descriptor.lengths()[axis--]) {
    append(reduced.axes[axis], {descriptor.lengths()[axis], {.offset = stride}});
  }
  return reduced;
}

Reduced as_general(const Descriptor& descriptor) {
  Reduced reduced = as_packed(descriptor, 1);
  reduced.operand.general = descriptor;
  return reduced;
}

Reduced reduce(const Descriptor& descriptor) {
  if (descriptor.lengths()[2] == 0) return as_packed(descriptor, 0);  // never read
  const View& view = descriptor.view();
  Reduced reduced{{.alignment = view.alignment}};
  for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
    append(reduced.axes.emplace_back(), {view.sizes[axis], {.offset = view.strides[axis]}});
  }
  for (const Descriptor::Transform& transform : descriptor.transforms()) {
    bool reduces = true;
    if (const auto* pad = std::get_if<Descriptor::Pad>(&transform)) {
      reduces = apply(reduced, *pad);
    } else if (const auto* embed = std::get_if<Descriptor::Embed>(&transform)) {
      reduces = apply(reduced, *embed);
    } else if (const auto* merge = std::get_if<Descriptor::Merge>(&transform)) {
      apply(reduced, *merge);
    } else {
      const auto& broadcast = std::get<Descriptor::Broadcast>(transform);
      append(*reduced.axes.emplace(reduced.axes.begin() + broadcast.axis), {broadcast.length, {}});
    }
    if (!reduces) return as_general(descriptor);
  }
  return reduced;
}

/// Splits `axes` until an operand's digits fall on their boundaries, and records its steps.
bool refine(std::vector<FormAxis>& axes, Digits digits, int operand) {
  std::vector<FormAxis> refined;
  for (FormAxis axis : axes) {
    const auto parts = take(digits, axis.length);
    if (!parts) return false;
    for (const Digit& part : *parts) {
      refined.push_back({part.length, axis.steps});
      refined.back().steps[operand] = part.step;
      for (Step& step : axis.steps) step = step * part.length;
    }
  }
  axes = std::move(refined);
  return true;
}

/// Drops a D operand's bounds if they are the output's, which keep it from being read.
bool drop_bounds(const FormOperand& e, FormOperand& d, std::array<std::vector<FormAxis>, 3>& lists, int operand) {
  if (d.limits != e.limits || d.origin.bounds != e.origin.bounds) return false;
  d = {.origin = {.offset = d.origin.offset}, .alignment = d.alignment};
  for (auto& axes : lists) {
    for (FormAxis& axis : axes) {
      if (std::exchange(axis.steps[operand].bounds, {}) != axis.steps[GemmForm::e].bounds) return false;
    }
  }
  return true;
}

bool join(GemmForm& form, Reduced reduced) {
  const int operand = static_cast<int>(form.operands.size());
  const std::array lists{&form.batch, operand == GemmForm::b ? &form.n : &form.m,
                         operand < GemmForm::e ? &form.k : &form.n};
  std::array refined{*lists[0], *lists[1], *lists[2]};
  for (int axis = 0; axis < 3; ++axis) {
    if (extent(refined[axis]) > 0 && !refine(refined[axis], reduced.axes[axis], operand)) return false;
  }
  if (operand >= GemmForm::first_d && !reduced.operand.limits.empty() &&
      !drop_bounds(form.operands[GemmForm::e], reduced.operand, refined, operand)) {
    return false;
  }
  for (int axis = 0; axis < 3; ++axis) *lists[axis] = std::move(refined[axis]);
  form.operands.push_back(std::move(reduced.operand));
  return true;
}

GemmForm combine(const GemmProblem& problem, bool general) {
  std::vector<const Descriptor*> descriptors{&problem.a, &problem.b, &problem.e};
  for (const Descriptor& d : problem.d) descriptors.push_back(&d);
  const auto whole = [&](std::int64_t length) {
    return std::vector<FormAxis>(length == 1 ? 0 : 1, {length, std::vector<Step>(descriptors.size())});
  };
  const Dims& output = problem.e.lengths();
  GemmForm form{problem.dtype, whole(output[0]), whole(output[1]), whole(output[2]), whole(problem.a.lengths()[2])};
  for (const Descriptor* descriptor : descriptors) {
    const bool unused = descriptor->lengths()[2] == 0;
    if ((general && !unused) || !join(form, reduce(*descriptor))) join(form, as_general(*descriptor));
  }
  for (auto* axes : {&form.batch, &form.m, &form.n}) order_by(*axes, GemmForm::e);
  order_by(form.k, GemmForm::a);
  return form;
}

}  // namespace

Step Step::operator*(std::int64_t count) const {
  Step product{offset * count, bounds};
  for (std::int64_t& bound : product.bounds) bound *= count;
  return product;
}

Step Step::operator+(const Step& other) const {
  Step sum{offset + other.offset};
  std::ranges::transform(bounds, other.bounds, sum.bounds.begin(), std::plus{});
  return sum;
}

std::optional<std::int64_t> FormOperand::locate(const Step& place) const {
  if (general) {
    const Dims& lengths = general->lengths();
    const std::int64_t row = place.offset / lengths[2];
    return general->offset({row / lengths[1], row % lengths[1], place.offset % lengths[2]});
  }
  for (std::size_t bound = 0; bound < limits.size(); ++bound) {
    if (place.bounds[bound] < 0 || place.bounds[bound] >= limits[bound]) return std::nullopt;
  }
  return place.offset;
}

std::int64_t extent(const std::vector<FormAxis>& axes) {
  std::int64_t product = 1;
  for (const FormAxis& axis : axes) product *= axis.length;
  return product;
}

void order_by(std::vector<FormAxis>& axes, int operand) {
  std::ranges::stable_sort(axes, {}, [&](const FormAxis& axis) {
    return static_cast<std::uint64_t>(std::abs(axis.steps[operand].offset)) - 1;  // a stride of 0 wraps to the end
  });
  for (std::size_t index = axes.size(); index-- > 1;) {
    FormAxis& faster = axes[index - 1];
    if (std::ranges::equal(faster.steps, axes[index].steps, {},
                           [&](const Step& step) { return step * faster.length; })) {
      faster.length *= axes[index].length;
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(index));
    }
  }
}

GemmForm reduce(const GemmProblem& problem) { return combine(problem, false); }
GemmForm general_form(const GemmProblem& problem) { return combine(problem, true); }

}  // namespace convolt
