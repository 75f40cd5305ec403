// Batch, group and instance normalisation, with an optional residual add and activation.
#pragma once

#include <optional>

#include "convolt/epilogue.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

/// What one mean and variance cover: a channel of every sample, one position of every sample, or a group of one
/// sample's channels. Instance norm is `group` with a group for each channel.
enum class NormMode { spatial, per_activation, group };
constexpr auto enumerators(NormMode) { return spelled("spatial", "per_activation", "group"); }

/// `infer` and `backward_infer` use the running statistics; `train` and `backward` those of the data.
enum class NormPass { infer, train, backward, backward_infer };
constexpr auto enumerators(NormPass) { return spelled("infer", "train", "bwd", "bwd_infer"); }

/// One pass of `y = activation(scale * (x - mean) / sqrt(variance + epsilon) + bias + residual)`.
struct NormProblem {
  NormPass pass = NormPass::train;
  NormMode mode = NormMode::spatial;
  DataType dtype = DataType::f32;
  DataType parameter_dtype = DataType::f32;
  View x;
  View y;
  std::int64_t groups = 1;

  friend bool operator==(const NormProblem&, const NormProblem&) = default;
};

}  // namespace convolt
