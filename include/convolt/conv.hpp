// Grouped convolution in 1D, 2D and 3D, plain or transposed, with PyTorch's conventions.
#pragma once

#include "convolt/epilogue.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

enum class Pass { forward, backward_data, backward_weights, backward_bias };
constexpr auto enumerators(Pass) { return spelled("fwd", "bwd", "wrw", "bias"); }

/// Each list has a value for each spatial axis, one value for all of them, or none for the default.
struct ConvGeometry {
  Dims stride;      // 1
  Dims pad;         // 0
  Dims pad_end;     // as `pad`
  Dims dilation;    // 1
  Dims output_pad;  // 0; transposed only
  std::int64_t groups = 1;
  bool transposed = false;

  friend bool operator==(const ConvGeometry&, const ConvGeometry&) = default;
};

/// One pass of `y = conv(x, w)`. In a backward pass `y` stands for dy, and the tensor that is written for its gradient.
///
/// Operands: x, w, y, then each D, then dbias if there is one. The pass decides which of the three is written: y, x or
/// w. `backward_bias` has y and the packed bias gradient alone, and no epilogue.
struct ConvProblem {
  Pass pass = Pass::forward;
  DataType dtype = DataType::f32;
  View x;  // (N, C, spatial...)
  View w;  // (K, C / groups, taps...), or (C, K / groups, taps...) when transposed
  View y;  // (N, K, spatial...)
  ConvGeometry geometry;
  Epilogue epilogue;
  std::vector<View> d;      // one for each term, with the written tensor's sizes; a stride of 0 broadcasts
  bool with_dbias = false;  // `backward_weights` also writes the packed bias gradient, which has no epilogue

  friend bool operator==(const ConvProblem&, const ConvProblem&) = default;
};

/// The sizes of y. Throws if x, w and the geometry do not fit together.
Dims conv_output_sizes(const Dims& x, const Dims& w, const ConvGeometry& geometry);

/// Adds a packed per-channel bias, as the problem's next D operand.
void add_bias(ConvProblem& problem, DataType dtype, int alignment = 16);

}  // namespace convolt
