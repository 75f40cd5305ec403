// An operand as a plain tensor again: the dimensions that its axes index, and how the copy engine takes boxes of them.
#pragma once

#include <span>

#include "convolt/signature.hpp"
#include "families/gemm/task.hpp"

namespace convolt::gemm {

/// One digit of an axis: the axis's index grows by `weight` with each of its `length` values.
struct Digit {
  const FormAxis* axis;
  std::int64_t length;
  std::int64_t weight = 1;
};
using Digits = std::vector<Digit>;

Digits digits_of(const Axes& axes);
std::int64_t extent(const Digits& digits);

struct Dimension {
  std::int64_t size = 1;
  std::int64_t stride = 0;  // elements
  std::int64_t origin = 0;
  int bound = -1;  // the operand's, if it has one here

  std::int64_t box = 0;  // elements that a box spans; 0 while no box has been put on it
  std::int64_t step = 1;
  bool needs_its_end = false;  // a box overshoots, and must find nothing there

  std::int64_t pixels = 1;  // that im2col walks along it
  std::int64_t upper_corner() const { return origin + (pixels - 1) * step - (size - 1); }
};

/// An axis adds `coefficient` to one dimension's index.
struct Member {
  const FormAxis* axis;
  int dimension;
  std::int64_t coefficient;
};

/// The form outlives this.
class Dimensions {
 public:
  /// None if the operand is general, or an axis moves two bounds. In the `flat` lists, neighbours that continue one
  /// another share a dimension.
  static std::optional<Dimensions> of(const GemmForm& form, int operand, std::initializer_list<const Axes*> flat = {});

  std::vector<Dimension> list;
  std::vector<Member> members;
  std::int64_t base = 0;  // the offset of index 0

  const Member* member(const FormAxis* axis) const;

  /// Adds the first `count` values of `digits` to the box. Dimensions are laid out in the order of these calls.
  /// If `exact`, nothing beyond the digits' end may be found.
  Rule take(std::span<const Digit> digits, std::int64_t count, bool exact);
  /// Keeps an axis's dimension from being folded.
  void keep_end(const FormAxis* axis) { list[member(axis)->dimension].needs_its_end = true; }
  /// Widens the box, so that it holds `count` values of an axis whose dimension is already in it.
  Rule widen(const FormAxis* axis, std::int64_t count);
  /// Bytes of shared memory between a box's values of an axis.
  std::int64_t pitch(const FormAxis* axis) const;
  std::int64_t box_bytes() const { return pixels_ > 0 ? pitch(1) * pixels_ : pitch(boxed_); }
  int boxed() const { return boxed_; }

  /// Folds dimensions outside the box into others until `rank` remain, and checks the copy engine's limits.
  Rule settle(std::size_t rank);

  /// Instead of more boxes and `settle`: makes this an im2col map, which takes `count` of these axes' pixels at a time.
  Rule take_pixels(const Axes& pixels, int count);

  TensorMapSpec spec() const;
  /// The coordinates of a step along an axis.
  std::array<std::int64_t, max_bounds> coordinates(const FormAxis* axis) const;

 private:
  /// Moves a dimension to an earlier place.
  void move(int from, int to);
  bool fold(int from);
  std::int64_t pitch(int dimension) const;

  DataType dtype_{};
  int alignment_ = 0;
  int boxed_ = 0;  // the box is on the first dimensions
  int pixels_ = 0;
};

}  // namespace convolt::gemm
