// The rules that all operations share.
#include "problem/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace convolt {
namespace {

/// Searches for steps along the axes, not all zero, that end where they began.
class OverlapSearch {
 public:
  explicit OverlapSearch(const View& view) {
    for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
      if (view.sizes[axis] > 1) axes_.push_back({.stride = view.strides[axis], .steps = view.sizes[axis] - 1});
    }
    std::ranges::sort(axes_, {}, &Axis::stride);
    for (std::size_t index = 1; index < axes_.size(); ++index) {
      axes_[index].below = axes_[index - 1].below + axes_[index - 1].stride * axes_[index - 1].steps;
    }
  }

  bool overlaps() { return !axes_.empty() && (axes_.front().stride == 0 || returns(axes_.size(), 0, false)); }

 private:
  struct Axis {
    std::int64_t stride = 0;
    std::int64_t steps = 0;
    std::int64_t below = 0;  // how far the axes with smaller strides reach
  };

  /// Whether the first `count` axes can cover `distance`. Where axes nest, each has only one step to try.
  bool returns(std::size_t count, std::int64_t distance, bool moved) {
    if (count == 0) return moved && distance == 0;
    const Axis& axis = axes_[count - 1];
    const std::int64_t last = std::min(axis.steps, (distance + axis.below) / axis.stride);
    for (std::int64_t step = std::max(-axis.steps, (distance - axis.below) / axis.stride); step <= last; ++step) {
      if (--patience_ < 0 || returns(count - 1, distance - step * axis.stride, moved || step != 0)) return true;
    }
    return false;
  }

  std::vector<Axis> axes_;
  int patience_ = 1 << 22;  // the search is exponential; strides that exhaust it count as overlapping
};

}  // namespace

std::string dims_text(const Dims& dims) { return fmt::format("{}", fmt::join(dims, "x")); }

void check_sizes(std::string_view name, const Dims& sizes) {
  if (std::ssize(sizes) > max_rank) refuse("{}: has {} axes, but at most {} are allowed", name, sizes.size(), max_rank);
  double elements = 1;
  for (const std::int64_t size : sizes) {
    if (size < 0) refuse("{}: is {}, but no size may be negative", name, dims_text(sizes));
    elements *= std::max(static_cast<double>(size), 1.0);
  }
  if (elements > max_elements) refuse("{}: is {}, but a tensor may have at most 2^48 elements", name, dims_text(sizes));
}

void check_view(std::string_view name, const View& view, DataType dtype) {
  check_sizes(name, view.sizes);
  if (view.strides.size() != view.sizes.size()) {
    refuse("{}: has {} strides, but needs one for each of its {} axes", name, view.strides.size(), view.sizes.size());
  }
  double span = 0;
  for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] <= 1) continue;
    if (view.strides[axis] < 0) refuse("{}: has strides {}, but none may be negative", name, dims_text(view.strides));
    span += static_cast<double>(view.sizes[axis] - 1) * static_cast<double>(view.strides[axis]);
  }
  if (span > max_elements) {
    refuse("{}: has strides {}, but a tensor may span at most 2^48 elements", name, dims_text(view.strides));
  }
  if (view.alignment < size_of(dtype) || !std::has_single_bit(static_cast<unsigned>(view.alignment))) {
    refuse("{}: is aligned to {} bytes, but needs a power of two no less than its element's {}", name, view.alignment,
           size_of(dtype));
  }
}

void check_distinct(std::string_view name, const View& view) {
  if (view.count() > 0 && OverlapSearch(view).overlaps()) {
    refuse("{}: has sizes {} and strides {}, but an output must not overlap itself", name, dims_text(view.sizes),
           dims_text(view.strides));
  }
}

void check_activation(const ActivationFunction& activation) {
  if (activation.kind == Activation::clamp && !(activation.low <= activation.high)) {
    refuse("activation: clamps to [{}, {}], but the lower limit must not pass the upper", activation.low,
           activation.high);
  }
  if (activation.kind == Activation::leaky_relu && !std::isfinite(activation.low)) {
    refuse("activation: has slope {}, but it must be finite", activation.low);
  }
}

void check_epilogue(const Epilogue& epilogue, std::size_t d_operands) {
  const std::size_t terms = epilogue.terms.size();
  if (terms > max_terms) refuse("epilogue: has {} terms, but at most {} are allowed", terms, max_terms);
  if (terms != d_operands) refuse("d: has {} operands, but needs one for each of {} terms", d_operands, terms);
  check_activation(epilogue.activation);
}

void check_epilogue(const Epilogue& epilogue, const std::vector<View>& d, const Dims& output) {
  check_epilogue(epilogue, d.size());
  for (std::size_t term = 0; term < d.size(); ++term) {
    check_view(fmt::format("d{}", term), d[term], epilogue.terms[term].dtype);
    if (d[term].sizes != output) {
      refuse("d{}: is {}, but must have the output's sizes, {}; a stride of 0 broadcasts", term,
             dims_text(d[term].sizes), dims_text(output));
    }
  }
}

}  // namespace convolt
