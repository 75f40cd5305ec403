// Strided tensors: where their elements lie, with and without an address.
#pragma once

#include <cstdint>
#include <vector>

#include "convolt/device.hpp"

namespace convolt {

using Dims = std::vector<std::int64_t>;

/// Channels first or channels last, by the same words at every rank.
enum class Layout { nchw, nhwc };
constexpr auto enumerators(Layout) { return spelled("nchw", "nhwc"); }

/// A tensor without its address. Sizes are in PyTorch's order (N, C, spatial axes) whatever the strides.
struct View {
  Dims sizes;
  Dims strides;        // in elements, none negative; that of a size-1 axis means nothing
  int alignment = 16;  // bytes that the address is promised to be a multiple of; more than 16 gains nothing

  std::int64_t count() const;
  /// Elements from the first to one past the last; 0 when empty.
  std::int64_t span() const;

  friend bool operator==(const View&, const View&) = default;
};

/// A view with no gaps. `nchw` is row-major; `nhwc` makes axis 1 the fastest.
View packed(Dims sizes, Layout layout = Layout::nchw);

/// The layout that a view is nearest to: `nhwc` if no axis after the first two is faster than axis 1.
Layout layout_of(const View& view);

/// The largest power of two, up to 16, that divides an address.
int alignment_of(const void* address);

/// Memory that the caller owns.
struct Tensor {
  void* data = nullptr;
  DataType dtype = DataType::f32;
  Device device;
  Dims sizes;
  Dims strides;  // empty means row-major

  View view() const;
};

}  // namespace convolt
