// Repeats each channel's coefficients along a row, and gathers its sums again.
#include "cpu/spread.hpp"

#include <algorithm>
#include <numeric>

namespace convolt::cpu {

Spread::Spread(Sheet& sheet, Index channels, Index depth, Index copies)
    : channels_(channels),
      depth_(depth),
      copies_(copies),
      room_(round_up(channels * depth * copies, most_lanes) + most_lanes),
      channel_sums_{sheet.sums, sheet.products} {
  const std::array arrays{&sheet.mean, &sheet.gain, &sheet.bias, &sheet.slope, &sheet.offset};
  coefficients_.resize(arrays.size() * room_);
  for (float* first = coefficients_.data(); const float** array : arrays) {
    if (*array == nullptr) continue;
    float* next = first;
    for (const float value : std::span(*array, channels)) next = std::fill_n(next, depth, value);
    for (Index copy = 1; copy < copies; ++copy) next = std::copy_n(first, channels * depth, next);
    *array = first;
    first += room_;
  }
  if (sheet.sums == nullptr) return;
  sums_.resize(2 * room_);
  sheet.sums = sums_.data();
  sheet.products = sums_.data() + room_;
}

void Spread::fold_sums() const {
  if (sums_.empty()) return;
  for (const double* first = sums_.data(); double* totals : channel_sums_) {
    const double* next = first;
    for (Index copy = 0; copy < copies_; ++copy) {
      for (double& total : std::span(totals, channels_)) {
        total += std::reduce(next, next + depth_);
        next += depth_;
      }
    }
    first += room_;
  }
}

}  // namespace convolt::cpu
