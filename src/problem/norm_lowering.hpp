// Normalisation as kernels see it: five axes, with as many of the spatial ones merged as the strides allow.
#pragma once

#include <array>
#include <cstdint>

#include "convolt/conv.hpp"
#include "convolt/norm.hpp"

namespace convolt {

/// A tensor with x's sizes. The stride of a size-1 axis is 0.
struct NormTensor {
  int operand = -1;  // index into operands(problem); -1 if absent
  std::int64_t sample = 0;
  std::int64_t channel = 0;
  std::array<std::int64_t, 3> spatial{};
  int alignment = 16;

  explicit operator bool() const { return operand >= 0; }
};

/// Packed parameters or statistics.
struct NormVector {
  int operand = -1;
  DataType dtype = DataType::f32;

  explicit operator bool() const { return operand >= 0; }
};

/// An operand that the pass does not use is absent.
struct LoweredNorm {
  NormPass pass = NormPass::train;
  NormMode mode = NormMode::spatial;  // `per_activation` only if its positions could not be merged into the channels
  DataType dtype = DataType::f32;     // never tf32
  std::int64_t batch = 0;
  std::int64_t channels = 0;
  std::array<std::int64_t, 3> spatial{1, 1, 1};  // merged axes keep their order, and leave unit axes in front
  std::int64_t groups = 1;                       // `group` mode only
  ActivationFunction activation;
  double epsilon = 0;
  double momentum = 0;
  NormTensor x, y, dy, dx, residual, dresidual;
  NormVector scale, bias, running_mean, running_variance, mean, inverse_deviation, dscale, dbias;

  std::int64_t pixels() const { return spatial[0] * spatial[1] * spatial[2]; }
  std::int64_t count() const { return batch * channels * pixels(); }
  /// The length of scale and bias. Per activation, the index is `channel * pixels() + pixel`.
  std::int64_t parameters() const { return mode == NormMode::per_activation ? channels * pixels() : channels; }
  /// The number of means. In `group` mode, the index is `sample * groups + group`.
  std::int64_t statistics() const { return mode == NormMode::group ? batch * groups : parameters(); }
};

/// For a valid problem.
LoweredNorm lower(const NormProblem& problem);

/// A convolution's `backward_bias`, as a spatial `backward_infer` that has dy and dbias and no other operand.
LoweredNorm lower_bias_gradient(const ConvProblem& problem);

}  // namespace convolt
