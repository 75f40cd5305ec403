// A GEMM with its descriptors reduced to strides and bounds over one shared set of axes.
#pragma once

#include <array>

#include "convolt/gemm.hpp"

namespace convolt {

constexpr int max_bounds = 5;
constexpr int max_pads = 3;  // the bounds that `reduce` may use

/// A place in an operand, or a move between two places.
struct Step {
  std::int64_t offset = 0;                        // elements
  std::array<std::int64_t, max_bounds> bounds{};  // the indices that padding is judged by

  Step operator*(std::int64_t count) const;
  Step operator+(const Step& other) const;
  friend bool operator==(const Step&, const Step&) = default;
};

struct FormAxis {
  std::int64_t length = 1;
  std::vector<Step> steps;  // for each operand; zero for one that lacks the axis
};

/// An element lies at `origin + sum(index * step)`, and is padding unless `0 <= bounds[i] < limits[i]` for each limit.
/// With no limits the operand is *affine*, else *windowed*. If it is *general*, the offset counts its descriptor's
/// coordinates in row-major order, and the chain must be followed from there.
struct FormOperand {
  Step origin;
  std::vector<std::int64_t> limits;
  std::vector<std::int64_t> bound_strides;  // of the axis that each bound was put on
  int alignment = 16;
  std::optional<Descriptor> general;

  /// The element's offset; none in padding.
  std::optional<std::int64_t> locate(const Step& place) const;
};

/// Each list of axes is fastest first, and has none of length 1. A D operand is never windowed, but has a
/// meaning only where E is not padding.
struct GemmForm {
  enum Role { a, b, e, first_d };

  DataType dtype = DataType::f32;
  std::vector<FormAxis> batch;
  std::vector<FormAxis> m;
  std::vector<FormAxis> n;
  std::vector<FormAxis> k;  // one axis of length 0 when the reduction is empty
  std::vector<FormOperand> operands;
};

/// For a valid problem with a non-empty output. Axes are ordered by stride (the output's, but A's for k) and joined
/// where every operand allows.
GemmForm reduce(const GemmProblem& problem);
/// The form with one axis in each list, and every operand general.
GemmForm general_form(const GemmProblem& problem);

/// The product of the lengths.
std::int64_t extent(const std::vector<FormAxis>& axes);

/// Orders axes by an operand's strides, with those that it lacks last, and joins neighbours where every operand allows.
void order_by(std::vector<FormAxis>& axes, int operand);

}  // namespace convolt
