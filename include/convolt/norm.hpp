// Batch, group and instance normalisation, with an optional residual add and activation.
#pragma once

#include <optional>
#include <vector>

#include "convolt/epilogue.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

/// What one mean and variance cover: a channel of every sample, one position of every sample, or a group of one
/// sample's channels. Instance norm is `group` with a group for each channel.
enum class NormMode { spatial, per_activation, group };
constexpr auto enumerators(NormMode) { return spelled("spatial", "per_activation", "group"); }

/// `infer` and `backward_infer` use the running statistics; `train` and `backward` those of the data. Group norm has no
/// running statistics, so its forward pass is always `train`.
enum class NormPass { infer, train, backward, backward_infer };
constexpr auto enumerators(NormPass) { return spelled("infer", "train", "bwd", "bwd_infer"); }

constexpr bool is_backward(NormPass pass) { return pass == NormPass::backward || pass == NormPass::backward_infer; }

/// One pass of `y = activation(scale * (x - mean) / sqrt(variance + epsilon) + bias + residual)`, at ranks 2 to 5.
///
/// A backward pass recomputes the activation's input, so it needs x and not y. A field that a pass has no use for is
/// ignored: one problem serves every pass. If x is empty, the running statistics stay as they are, and the saved ones
/// and the parameters' gradients are 0.
struct NormProblem {
  NormPass pass = NormPass::train;
  NormMode mode = NormMode::spatial;
  DataType dtype = DataType::f32;  // of the views below
  View x;                          // (N, C, spatial...); every other view has the same sizes
  View y;                          // in a backward pass, dy
  std::optional<View> residual;
  std::int64_t groups = 1;  // `group` mode only
  ActivationFunction activation;

  // Both are kernel arguments: a new value compiles nothing.
  double epsilon = 1e-5;
  double momentum = 0.1;  // running = (1 - momentum) * running + momentum * new; the new variance is unbiased

  // Vectors are packed, and need only their element's alignment.
  bool has_scale = true;
  bool has_bias = true;
  bool updates_running = false;              // `train`, not in `group` mode
  bool saves_statistics = false;             // `train`: writes the mean and 1 / sqrt(biased variance + epsilon)
  DataType parameter_dtype = DataType::f32;  // scale, bias and their gradients
  DataType running_dtype = DataType::f32;
  DataType saved_dtype = DataType::f32;

  // What a backward pass writes: at least one of these.
  std::optional<View> dx;
  std::optional<View> dresidual;  // the gradient before the activation
  bool has_dscale = false;
  bool has_dbias = false;

  friend bool operator==(const NormProblem&, const NormProblem&) = default;
};

/// `Plan::run` takes its addresses in this order, leaving out those that the problem does not use.
enum class NormOperand {
  x,
  y,                  // forward; may be x or the residual
  dy,                 // backward
  dx,                 // may be dy
  residual,           // backward only under an activation
  dresidual,          //
  scale,              //
  bias,               // backward only under an activation
  running_mean,       // read by `infer` and `backward_infer`; updated by `train` if `updates_running`
  running_variance,   //
  mean,               // read by `backward`; written by `train` if `saves_statistics`
  inverse_deviation,  //
  dscale,
  dbias
};
constexpr auto enumerators(NormOperand) {
  return spelled("x", "y", "dy", "dx", "residual", "dresidual", "scale", "bias", "running_mean", "running_variance",
                 "mean", "inverse_deviation", "dscale", "dbias");
}

/// The operands that a problem uses, in order.
std::vector<NormOperand> norm_operands(const NormProblem& problem);

/// The sizes of scale, bias and their gradients: (C), or (C, spatial...) per activation.
Dims norm_parameter_sizes(const NormProblem& problem);

/// The sizes of the running and saved statistics: as the parameters, or (N, groups) in `group` mode.
Dims norm_statistic_sizes(const NormProblem& problem);

}  // namespace convolt
