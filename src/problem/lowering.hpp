// Convolutions as families see them: three spatial axes, never transposed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "convolt/conv.hpp"

namespace convolt {

/// Output position `o` and tap `t` meet input position `o * stride + t * dilation - pad`.
struct ConvAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;

  std::int64_t reach() const { return (taps - 1) * dilation + 1; }
  bool reads_padding() const { return pad > 0 || (output - 1) * stride + reach() - pad > input; }
};

/// Phases of an undilated axis of dx that have equally many taps, and equally many positions inside dx. Position
/// `stride * row + phase - pad` takes tap `phase + stride * step` from place `row - step` of dy.
struct PhaseRun {
  std::int64_t first_phase;
  std::int64_t phases;
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t steps;
};

/// At most four, which cover the axis.
std::vector<PhaseRun> phase_runs(const ConvAxis& axis);

/// One of a lowered convolution's tensors. The stride of a size-1 axis is 0.
struct ConvTensor {
  int operand = 0;                        // index into operands(problem)
  std::int64_t outer = 0;                 // stride of N; for the filter, of K
  std::int64_t channel = 0;               // for the filter, of C within a group
  std::array<std::int64_t, 3> spatial{};  // depth, height, width
  int alignment = 16;

  bool varies_with_channel_alone() const { return outer == 0 && spatial == decltype(spatial){}; }
};

/// A transposed convolution has traded x for y, and forward for backward data.
struct LoweredConv {
  Pass pass = Pass::forward;  // never backward_bias
  DataType dtype = DataType::f32;
  std::int64_t batch = 0;
  std::int64_t groups = 1;
  std::int64_t group_inputs = 0;
  std::int64_t group_outputs = 0;
  std::array<ConvAxis, 3> axes;  // depth, height, width; a lower rank has unit axes in front
  ConvTensor x;
  ConvTensor w;
  ConvTensor y;
  Epilogue epilogue;
  std::vector<ConvTensor> d;  // indexed like the written tensor
  std::optional<int> dbias;   // the operand for the sums of y's channels, if they are wanted

  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  std::int64_t filter_elements() const { return groups * group_outputs * group_inputs * taps(); }
  std::int64_t input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  std::int64_t output_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
};

/// For a valid problem whose pass is not backward_bias.
LoweredConv lower(const ConvProblem& problem);

}  // namespace convolt
