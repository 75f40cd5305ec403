// Strided views.
#include "convolt/tensor.hpp"

#include <algorithm>

#include "problem/checks.hpp"

namespace convolt {

std::int64_t View::count() const {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes) count *= size;
  return count;
}

std::int64_t View::span() const {
  if (count() == 0) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) span += (sizes[axis] - 1) * strides[axis];
  return span;
}

View packed(Dims sizes, Layout layout) {
  check_sizes("sizes", sizes);
  View view{.strides = Dims(sizes.size())};
  std::int64_t stride = 1;
  const auto place = [&](std::size_t axis) {
    view.strides[axis] = stride;
    stride *= std::max<std::int64_t>(sizes[axis], 1);
  };
  const bool channels_last = layout == Layout::nhwc && sizes.size() > 2;
  if (channels_last) place(1);
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    if (!channels_last || axis != 1) place(axis);
  }
  view.sizes = std::move(sizes);
  return view;
}

Layout layout_of(const View& view) {
  for (std::size_t axis = 2; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] > 1 && view.strides[axis] < view.strides[1]) return Layout::nchw;
  }
  return Layout::nhwc;
}

int alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 16U;
  return static_cast<int>(bits & -bits);
}

View Tensor::view() const {
  View view = strides.empty() ? packed(sizes) : View{sizes, strides};
  view.alignment = alignment_of(data);
  return view;
}

}  // namespace convolt
