// Makes the patterns that stand for a problem's inputs.
#include "check/inputs.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "check/elements.hpp"

namespace convolt {
namespace {

constexpr std::int64_t longest_with_gaps = 1 << 20;  // elements; past it, gaps hold data and not poison

/// A different prime for each operand, so that no stride or wrapped offset meets the same value again, and the products
/// of two operands do not repeat.
std::int64_t period_of(std::size_t operand) {
  for (std::int64_t period = 16381;; period -= 2) {
    std::int64_t divisor = 3;
    while (divisor < 128 && period % divisor != 0) divisor += 2;
    if (divisor > 128 && operand-- == 0) return period;
  }
}

class Values {
 public:
  Values(DataType dtype, reference::Range range, Data data, std::uint64_t seed)
      : dtype_(dtype), range_(range), integer_(data == Data::integer), random_(seed) {}

  float next() {
    const double unit = static_cast<double>(random_() >> 11) * 0x1p-53;
    if (!integer_) return round_to(dtype_, range_.low + unit * (range_.high - range_.low));
    const double low = std::ceil(range_.low);
    return static_cast<float>(low + std::floor(unit * (std::floor(range_.high) - low + 1)));
  }

  std::int64_t index(std::int64_t count) { return static_cast<std::int64_t>(random_() % count); }

 private:
  DataType dtype_;
  reference::Range range_;
  bool integer_;
  std::mt19937_64 random_;
};

reference::Input make_input(const View& view, std::int64_t period, Values values, bool non_finite) {
  const std::int64_t span = view.span();
  const MemoryOrder order(view);
  const auto offset = [&](std::int64_t index) { return reference::offset_of(view, order.coordinates(index)); };
  reference::Input input;
  if (view.count() < span && span <= longest_with_gaps) {
    input.values.assign(span, poison);
    for (std::int64_t index = 0; index < view.count(); ++index) input.values[offset(index)] = values.next();
  } else {
    input.values.resize(std::clamp<std::int64_t>(span, 1, period));
    std::ranges::generate(input.values, [&] { return values.next(); });
  }
  if (non_finite && span > 0) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    for (const float value : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
      input.values[offset(values.index(view.count())) % std::ssize(input.values)] = value;
    }
  }
  return input;
}

}  // namespace

std::vector<int> homes_of(const std::vector<Operand>& operands, bool in_place) {
  std::vector<int> homes;
  for (const Operand& operand : operands) {
    const int other = operand.may_be;
    const bool shares = in_place && other >= 0 && operand.view == operands[other].view &&
                        storage_of(operand.dtype) == storage_of(operands[other].dtype);
    homes.push_back(shares ? other : static_cast<int>(homes.size()));
  }
  return homes;
}

reference::Inputs make_inputs(const Problem& problem, const std::vector<int>& homes, const CheckOptions& options) {
  const std::vector<Operand> all = operands(problem);
  const auto* norm = std::get_if<NormProblem>(&problem);
  reference::Inputs inputs(all.size(), {{poison}});
  for (int index = 0; index < std::ssize(all); ++index) {
    if (all[index].access == Access::write) continue;
    const reference::Range range = norm != nullptr ? reference::range_of(*norm, index) : reference::Range{};
    const Values values(all[index].dtype, range, options.data, options.seed * all.size() + index);
    inputs[homes[index]] = make_input(all[index].view, period_of(index), values, index == options.non_finite);
  }
  for (int index = 0; index < std::ssize(all); ++index) inputs[index] = inputs[homes[index]];
  return inputs;
}

MemoryOrder::MemoryOrder(const View& view) : sizes_(view.sizes) {
  for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
    if (sizes_[axis] > 1) axes_.push_back(axis);
  }
  std::ranges::stable_sort(axes_, {}, [&](std::size_t axis) { return view.strides[axis]; });
}

Dims MemoryOrder::coordinates(std::int64_t index) const {
  Dims coordinates(sizes_.size());
  for (const std::size_t axis : axes_) {
    coordinates[axis] = index % sizes_[axis];
    index /= sizes_[axis];
  }
  return coordinates;
}

std::vector<std::int64_t> MemoryOrder::corners() const {
  std::vector<std::int64_t> corners{0};
  std::int64_t step = 1;
  for (std::size_t rank = 0; rank < std::min<std::size_t>(axes_.size(), 5); ++rank) {
    const std::int64_t size = sizes_[axes_[rank]];
    for (const std::int64_t corner : std::vector(corners)) corners.push_back(corner + (size - 1) * step);
    step *= size;
  }
  return corners;
}

}  // namespace convolt
