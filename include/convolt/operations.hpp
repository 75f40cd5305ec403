// One call for each operation, on tensors that the caller owns. Plans are made on first use and cached.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "convolt/problem.hpp"

namespace convolt {

struct RunOptions {
  Stream stream;
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();  // bytes; 0 always works
  /// Called at most once. The memory, aligned to 16, must last until the stream has done the work. Without it, a call
  /// that needs workspace allocates some, waits for the stream and frees it, and so cannot be captured in a graph.
  std::function<void*(std::size_t bytes)> allocate_workspace;
};

/// A D operand. It broadcasts to the output's sizes by NumPy's rule, and may be the output itself.
struct TensorTerm {
  Tensor tensor;
  Combine combine = Combine::add;
  float coefficient = 1;
};

/// An epilogue with its tensors: `alpha * sum`, then the bias, then each term in order, then the activation.
struct Fusion {
  float alpha = 1;
  std::optional<Tensor> bias;  // one value for each channel; for `gemm` and `einsum`, for each of the last axis
  std::vector<TensorTerm> terms;
  ActivationFunction activation;
};

/// Runs any problem. `tensors` follow `operands(problem)`, and must have their types and views and share one device.
void run(const Problem& problem, std::span<const Tensor> tensors, const RunOptions& options = {});

// In each of these the last tensor is written. The inputs and the output have one type; tf32 on any of them allows it
// for the product. `geometry.transposed` gives the gradients of a transposed convolution.

void conv(const Tensor& x, const Tensor& w, const Tensor& y, const ConvGeometry& geometry = {},
          const Fusion& fusion = {}, const RunOptions& options = {});
void conv_transpose(const Tensor& x, const Tensor& w, const Tensor& y, ConvGeometry geometry = {},
                    const Fusion& fusion = {}, const RunOptions& options = {});
void conv_backward_data(const Tensor& dy, const Tensor& w, const Tensor& dx, const ConvGeometry& geometry = {},
                        const Fusion& fusion = {}, const RunOptions& options = {});
void conv_backward_weights(const Tensor& x, const Tensor& dy, const Tensor& dw, const ConvGeometry& geometry = {},
                           const Fusion& fusion = {}, const RunOptions& options = {});
void conv_backward_bias(const Tensor& dy, const Tensor& dbias, const RunOptions& options = {});
/// Writes both gradients, from one reading of dy where the kernel allows.
void conv_backward_parameters(const Tensor& x, const Tensor& dy, const Tensor& dw, const Tensor& dbias,
                              const ConvGeometry& geometry = {}, const RunOptions& options = {});

/// `c = a * b`, for (..., M, K) by (..., K, N). To transpose an operand, swap its sizes and its strides.
void gemm(const Tensor& a, const Tensor& b, const Tensor& c, const Fusion& fusion = {}, const RunOptions& options = {});
void einsum(std::string_view equation, const Tensor& a, const Tensor& b, const Tensor& out, const Fusion& fusion = {},
            const RunOptions& options = {});

}  // namespace convolt
