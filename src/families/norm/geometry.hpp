// A normalisation's tensors as (sample, step, column), for one walk and vector length. shape.cuh explains the terms.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "convolt/algorithms/norm.hpp"
#include "families/norm/shape.cuh"
#include "problem/norm_lowering.hpp"

namespace convolt::norm {

using tile::i64;
template <class T>
using ByRole = std::array<T, tile::norm_roles>;

struct Axis {
  i64 size = 1;
  ByRole<i64> strides{};
};

struct Geometry {
  NormWalk walk = NormWalk::channels;
  int vector = 1;
  Axis samples;
  std::vector<Axis> column_axes;  // fastest first, as are the steps'
  std::vector<Axis> step_axes;    // sizes in elements
  bool ragged = false;
  ByRole<tile::NormAccess> access{};
  i64 channel_columns = 1;
  i64 repeats = 1;  // pixels laid side by side, so that an odd number of channels fills whole vectors
  i64 minor = 1;    // as in NormArguments
  i64 minor_pitch = 0;

  bool across() const { return walk != NormWalk::pixels; }
  bool general() const { return column_axes.size() > 1 || std::ssize(step_axes) > (across() ? 1 : 2); }
  int thread_columns() const { return across() ? vector : 1; }
  i64 columns() const;
  /// The steps that one step axis makes.
  i64 steps_along(std::size_t axis) const;
  i64 steps() const;
};

ByRole<NormTensor> tensors_of(const LoweredNorm& norm);

/// Elements from a tensor's first to one past its last.
i64 span_of(const LoweredNorm& norm, const NormTensor& tensor);

/// None if vectors of that length do not fit the axis that they lie along. The problem is not empty.
std::optional<Geometry> arrange(const LoweredNorm& norm, NormWalk walk, int vector);

}  // namespace convolt::norm
