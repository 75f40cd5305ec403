// One call for each normalisation, on tensors that the caller owns.
#pragma once

#include <optional>

#include "convolt/operations.hpp"

namespace convolt {

/// What a normalisation takes besides x. A backward call takes the same as the forward call that it follows.
struct NormOptions {
  std::optional<Tensor> scale;
  std::optional<Tensor> bias;
  std::optional<Tensor> residual;  // added before the activation
  ActivationFunction activation;
  double epsilon = 1e-5;

  // From the data's own statistics, the forward call writes these if they are given, and the backward call needs them.
  std::optional<Tensor> mean;
  std::optional<Tensor> inverse_deviation;

  // Batch norm only.
  bool training = false;  // uses the data's own statistics, and updates the running ones if they are given
  bool per_activation = false;
  std::optional<Tensor> running_mean;
  std::optional<Tensor> running_variance;
  double momentum = 0.1;
};

/// A backward call writes those that are given.
struct NormGradients {
  std::optional<Tensor> dx;
  std::optional<Tensor> dresidual;
  std::optional<Tensor> dscale;
  std::optional<Tensor> dbias;
};

// y may be x or the residual, and dx may be dy.

void batch_norm(const Tensor& x, const Tensor& y, const NormOptions& norm, const RunOptions& options = {});
void group_norm(const Tensor& x, const Tensor& y, std::int64_t groups, const NormOptions& norm = {},
                const RunOptions& options = {});
void instance_norm(const Tensor& x, const Tensor& y, const NormOptions& norm = {}, const RunOptions& options = {});

void batch_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, const NormOptions& norm,
                         const RunOptions& options = {});
void group_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, std::int64_t groups,
                         const NormOptions& norm, const RunOptions& options = {});
void instance_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, const NormOptions& norm,
                            const RunOptions& options = {});

}  // namespace convolt
