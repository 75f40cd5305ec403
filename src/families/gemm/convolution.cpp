// Each pass of a convolution as descriptors for the universal GEMM.
#include "families/gemm/convolution.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace convolt::gemm {
namespace {

using Lengths = std::array<std::int64_t, 3>;
using Axes = std::vector<int>;

Lengths each(const LoweredConv& conv, std::int64_t ConvAxis::* length) {
  return {conv.axes[0].*length, conv.axes[1].*length, conv.axes[2].*length};
}

// Every tensor starts out as (group, outer, channel, depth, height, width).
constexpr int group = 0;
constexpr int outer = 1;
constexpr int channel = 2;
constexpr int depth = 3;

Descriptor image(const LoweredConv& conv, const ConvTensor& tensor, std::int64_t channels, const Lengths& pixels) {
  const auto& [d, h, w] = tensor.spatial;
  return Descriptor({{conv.groups, conv.batch, channels, pixels[0], pixels[1], pixels[2]},
                     {tensor.channel * channels, tensor.outer, tensor.channel, d, h, w},
                     tensor.alignment});
}
Descriptor input(const LoweredConv& conv, const ConvTensor& tensor) {
  return image(conv, tensor, conv.group_inputs, each(conv, &ConvAxis::input));
}
Descriptor output(const LoweredConv& conv, const ConvTensor& tensor) {
  return image(conv, tensor, conv.group_outputs, each(conv, &ConvAxis::output));
}
Descriptor filter(const LoweredConv& conv, const ConvTensor& tensor) {
  const Lengths taps = each(conv, &ConvAxis::taps);
  const auto& [d, h, w] = tensor.spatial;
  return Descriptor({{conv.groups, conv.group_outputs, conv.group_inputs, taps[0], taps[1], taps[2]},
                     {tensor.outer * conv.group_outputs, tensor.outer, tensor.channel, d, h, w},
                     tensor.alignment});
}

/// `embed`, over as much padding as it reaches. Where windows `overlap`, even no padding is recorded: that keeps the
/// axis a dimension of its own for the copy engine.
Descriptor window(const Descriptor& tensor, int axis, Dims lengths, Dims coefficients, std::int64_t origin,
                  bool overlap = false) {
  std::int64_t first = origin;
  std::int64_t last = origin;
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    (coefficients[index] < 0 ? first : last) += coefficients[index] * std::max<std::int64_t>(lengths[index] - 1, 0);
  }
  const std::int64_t before = std::max<std::int64_t>(-first, 0);
  const std::int64_t after = std::max<std::int64_t>(last + 1 - tensor.lengths()[axis], 0);
  return (before > 0 || after > 0 || overlap ? tensor.pad(axis, before, after) : tensor)
      .embed(axis, std::move(lengths), std::move(coefficients), origin + before);
}

/// x with each spatial axis as (output position, tap).
Descriptor windows(const LoweredConv& conv) {
  Descriptor x = input(conv, conv.x);
  for (int index = 2; index >= 0; --index) {
    const ConvAxis& axis = conv.axes[index];
    x = window(x, depth + index, {axis.output, axis.taps}, {axis.stride, axis.dilation}, -axis.pad,
               axis.reach() > axis.stride);
  }
  return x;
}

ConvGemm assemble(const LoweredConv& conv, const ConvTensor& a_tensor, Descriptor a, const ConvTensor& b_tensor,
                  Descriptor b, const ConvTensor& e_tensor, auto&& describe_output) {
  ConvGemm gemm{{conv.dtype, std::move(a), std::move(b), describe_output(e_tensor), conv.epilogue},
                {a_tensor.operand, b_tensor.operand, e_tensor.operand}};
  for (const ConvTensor& d : conv.d) gemm.problem.d.push_back(describe_output(d));
  return gemm;
}

ConvGemm forward(const LoweredConv& conv) {
  return assemble(conv, conv.x, windows(conv).merge({{group}, {outer, 3, 5, 7}, {4, 6, 8, channel}}),  //
                  conv.w, filter(conv, conv.w).merge({{group}, {outer}, {3, 4, 5, channel}}),          //
                  conv.y,
                  [&](const ConvTensor& y) { return output(conv, y).merge({{group}, {outer, 3, 4, 5}, {channel}}); });
}

ConvGemm backward_weights(const LoweredConv& conv) {
  return assemble(conv, conv.y, output(conv, conv.y).merge({{group}, {channel}, {outer, 3, 4, 5}}),  //
                  conv.x, windows(conv).merge({{group}, {4, 6, 8, channel}, {outer, 3, 5, 7}}),      //
                  conv.w,
                  [&](const ConvTensor& w) { return filter(conv, w).merge({{group}, {outer}, {3, 4, 5, channel}}); });
}

/// One axis of backward data, as unit-stride problems. With `gaps` the common divisor of stride and dilation,
///
///     input  = stride * position + dilation * (phase + shift) + gap - pad
///     tap    = shift + phase - period * step
///     output = position + (dilation / gaps) * step
///
/// Only `gap` 0 has any taps. A tile has one phase, and skips the steps whose tap does not exist.
struct Phases {
  std::int64_t gaps;
  std::int64_t period;
  std::int64_t phases;
  std::int64_t shift;  // makes the phases of an undilated filter start at input 0
  std::int64_t first_position;
  std::int64_t positions;
  std::int64_t first_step;
  std::int64_t steps;
  bool are_columns;  // no phase lacks a step or a position, so they are more columns of one product

  explicit Phases(const ConvAxis& axis)
      : gaps(std::gcd(axis.stride, axis.dilation)),
        period(axis.stride / gaps),
        phases(period),
        shift(axis.pad / axis.dilation),
        are_columns(axis.taps == axis.stride && axis.dilation == 1 && axis.pad == 0 &&
                    axis.input == axis.output * axis.stride) {
    const std::int64_t least = axis.dilation * shift - axis.pad;
    first_position = -floor_div(least + axis.dilation * (phases - 1) + gaps - 1, axis.stride);
    positions = floor_div(axis.input - 1 - least, axis.stride) + 1 - first_position;
    first_step = -floor_div(axis.taps - 1 - shift, phases);
    steps = floor_div(shift + phases - 1, phases) + 1 - first_step;
  }

  Phases(const ConvAxis& axis, const PhaseRun& run)
      : gaps(1),
        period(axis.stride),
        phases(run.phases),
        shift(run.first_phase),
        first_position(run.first_row),
        positions(run.rows),
        first_step(1 - run.steps),
        steps(run.steps),
        are_columns(true) {}

  static std::int64_t floor_div(std::int64_t value, std::int64_t divisor) {
    return value / divisor - (value % divisor < 0 ? 1 : 0);
  }
};

/// In all three tensors each spatial axis becomes (gap, phase, and what the tensor has of position and step).
ConvGemm backward_data(const LoweredConv& conv, const std::array<Phases, 3>& split) {
  Descriptor dy = output(conv, conv.y);
  Descriptor w = filter(conv, conv.w);
  Axes dy_batch{group};
  Axes batch{group};
  Axes columns;
  for (int index = 2; index >= 0; --index) {
    const ConvAxis& axis = conv.axes[index];
    const Phases& by = split[index];
    const std::int64_t reach = axis.dilation / by.gaps;
    dy = window(dy, depth + index, {by.gaps, by.are_columns ? 1 : by.phases, by.positions, by.steps}, {0, 0, 1, reach},
                by.first_position + reach * by.first_step, by.steps > 1);
    const std::int64_t past_all_taps = axis.taps + by.period * by.steps;
    w = window(w, depth + index, {by.gaps, by.phases, by.steps}, {past_all_taps, 1, -by.period},
               by.shift - by.period * by.first_step);
  }
  for (int index = 0; index < 3; ++index) {
    dy_batch.insert(dy_batch.end(), {depth + 4 * index, depth + 4 * index + 1});
    batch.push_back(depth + 3 * index);
    (split[index].are_columns ? columns : batch).push_back(depth + 3 * index + 1);
  }
  columns.push_back(channel);
  const auto describe_dx = [&](const ConvTensor& tensor) {
    Descriptor dx = input(conv, tensor);
    for (int index = 2; index >= 0; --index) {
      const ConvAxis& axis = conv.axes[index];
      const Phases& by = split[index];
      dx = window(dx, depth + index, {by.gaps, by.phases, by.positions}, {1, axis.dilation, axis.stride},
                  axis.stride * by.first_position + axis.dilation * by.shift - axis.pad);
    }
    return dx.merge({batch, {outer, 5, 8, 11}, columns});
  };
  return assemble(conv, conv.y, dy.merge({dy_batch, {outer, 5, 9, 13}, {6, 10, 14, channel}}),  //
                  conv.w, w.merge({batch, columns, {5, 8, 11, outer}}), conv.x, describe_dx);
}

/// A few channels would leave a tile of one phase nearly empty, so a long stride is taken in runs of phases instead.
std::vector<Phases> parts_of(const LoweredConv& conv, const ConvAxis& axis) {
  if (conv.group_inputs >= 16 || axis.stride < 8 || axis.dilation > 1 || axis.taps < axis.stride) return {Phases(axis)};
  std::vector<Phases> parts;
  for (const PhaseRun& run : phase_runs(axis)) parts.emplace_back(axis, run);
  return parts;
}

}  // namespace

std::vector<ConvGemm> as_gemms(const LoweredConv& given) {
  if (given.pass != Pass::backward_data)
    return {given.pass == Pass::forward ? forward(given) : backward_weights(given)};
  LoweredConv conv = given;
  // A filter as large as the input is one patch of it, whatever the stride.
  for (ConvAxis& axis : conv.axes) {
    if (axis.output == 1 && axis.taps == axis.input && axis.pad == 0 && axis.dilation == 1) axis.stride = axis.taps;
  }
  std::vector<ConvGemm> products;
  for (const auto& [d, h, w] : std::views::cartesian_product(parts_of(conv, conv.axes[0]), parts_of(conv, conv.axes[1]),
                                                             parts_of(conv, conv.axes[2])))
    products.push_back(backward_data(conv, {d, h, w}));
  return products;
}

}  // namespace convolt::gemm
