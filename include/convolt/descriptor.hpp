// Tensor descriptors: lengths and strides under a chain of coordinate transforms.
#pragma once

#include <optional>
#include <variant>

#include "convolt/tensor.hpp"

namespace convolt {

/// Says where each coordinate of a tensor lies in memory, or that it lies in padding. Padding reads as zero, and is
/// not written. Each transform returns a new descriptor, and throws InvalidArgument if it does not fit the lengths.
///
///     // Every window of 5 samples of a signal, as a (positions, 5) matrix
///     Descriptor(packed({100})).pad(0, 2, 2).embed(0, {100, 5}, {1, 1})
class Descriptor {
 public:
  struct Pad {
    int axis;
    std::int64_t before;
    std::int64_t length;
    std::int64_t after;
    friend bool operator==(const Pad&, const Pad&) = default;
  };
  struct Embed {
    int axis;
    Dims lengths;
    Dims coefficients;
    std::int64_t origin;
    friend bool operator==(const Embed&, const Embed&) = default;
  };
  struct Merge {
    std::vector<std::vector<int>> groups;
    Dims lengths;  // of the axes before merging
    friend bool operator==(const Merge&, const Merge&) = default;
  };
  struct Broadcast {
    int axis;
    std::int64_t length;
    friend bool operator==(const Broadcast&, const Broadcast&) = default;
  };
  using Transform = std::variant<Pad, Embed, Merge, Broadcast>;

  Descriptor() = default;
  explicit Descriptor(View view);

  /// Lengthens an axis with padding at each end.
  Descriptor pad(int axis, std::int64_t before, std::int64_t after) const;
  /// Replaces an axis with several: its index is `origin + sum(coefficients[i] * index[i])`, which must stay in range.
  Descriptor embed(int axis, Dims lengths, Dims coefficients, std::int64_t origin = 0) const;
  /// Replaces an axis with its digits, slowest first.
  Descriptor unmerge(int axis, Dims lengths) const;
  /// Makes one axis of each group of axes, slowest first. Every axis is in one group, so this also permutes; an empty
  /// group is an axis of length 1.
  Descriptor merge(std::vector<std::vector<int>> groups) const;
  /// Keeps the indices in [begin, end) of an axis.
  Descriptor slice(int axis, std::int64_t begin, std::int64_t end) const;
  /// Inserts an axis along which nothing changes.
  Descriptor broadcast(int axis, std::int64_t length) const;

  const Dims& lengths() const { return lengths_; }
  /// The memory under the transforms.
  const View& view() const { return view_; }
  const std::vector<Transform>& transforms() const { return transforms_; }

  /// Elements from the tensor's address; none in padding.
  std::optional<std::int64_t> offset(Dims coordinate) const;
  std::int64_t span() const { return view_.span(); }
  int alignment() const { return view_.alignment; }

  friend bool operator==(const Descriptor&, const Descriptor&) = default;

 private:
  std::int64_t length_of(int axis, std::string_view transform) const;
  Descriptor then(Transform transform, Dims lengths) const;

  View view_;
  std::vector<Transform> transforms_;
  Dims lengths_;
};

}  // namespace convolt
