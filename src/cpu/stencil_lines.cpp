// Finds, for a piece of a line, the rows that it reads and the strands that it is made of.
#include "cpu/stencil_lines.hpp"

#include <algorithm>

namespace convolt::cpu {
namespace {

constexpr int width = 2;

}  // namespace

StencilLines::StencilLines(const LoweredConv& conv, const Kernels& kernels)
    : conv_(conv),
      kernels_(kernels),
      backward_(conv.pass == Pass::backward_data),
      gradient_(conv.pass == Pass::backward_weights),
      element_(size_of(conv.dtype)),
      input_(backward_ ? conv.y : conv.x),
      output_(backward_ ? conv.x : conv.y) {
  std::ranges::transform(conv.axes, inputs_.begin(), backward_ ? &ConvAxis::output : &ConvAxis::input);
  std::ranges::transform(conv.axes, outputs_.begin(), backward_ ? &ConvAxis::input : &ConvAxis::output);
  if (conv.axes[width].stride > 1 && conv.axes[width].dilation > 1) {
    broken_ = "a stencil has a stride or a dilation";
    return;
  }
  for (Index first = 0; first < std::min(period(), outputs_[width]); ++first) strands_.push_back(strand_at(first));
  if (std::ranges::contains(strands_, nullptr, &Strand::kernel))
    broken_ = "a stencil is up to 7 wide, or at stride 2 is 3, 5 or 7";
  constexpr Index piece_elements = 16 << 10;
  constexpr Index whole_tiles = 56;
  piece_ = round_up(ceil_div(piece_elements, conv.groups * period()), whole_tiles) * period();
}

StencilLines::Strand StencilLines::strand_at(Index output) const {
  const ConvAxis& axis = conv_.axes[width];
  const auto kernel = [&](Index taps) {
    return kernels_.stencil(static_cast<int>(taps), static_cast<int>(kernel_stride()), format_of(conv_.dtype),
                            gradient_);
  };
  if (!backward_) return {kernel(axis.taps), output, output * axis.stride - axis.pad, 0};
  // The last tap reads the first input.
  const Index phase = (output + axis.pad) % axis.stride;
  const Index taps = ceil_div(axis.taps - phase, axis.stride);
  const Index last = phase + (taps - 1) * axis.stride;
  return {kernel(taps), output, (output + axis.pad - last * axis.dilation) / axis.stride, last};
}

/// The input that an output reads through a tap, along depth or height; negative if there is none.
Index StencilLines::input_of(int index, Index output, Index tap) const {
  const ConvAxis& axis = conv_.axes[index];
  Index input = output * axis.stride + tap * axis.dilation - axis.pad;
  if (backward_) {
    input = output + axis.pad - tap * axis.dilation;
    if (axis.stride > 1) input = input % axis.stride == 0 ? input / axis.stride : -1;
  }
  return input < inputs_[index] ? input : -1;
}

void StencilLines::list_rows(Index plane, Index row, std::vector<Stencil::Row>& rows) const {
  rows.clear();
  for (Index deep = 0; deep < conv_.axes[0].taps; ++deep) {
    const Index input_plane = input_of(0, plane, deep);
    for (Index down = 0; input_plane >= 0 && down < conv_.axes[1].taps; ++down) {
      const Index input_row = input_of(1, row, down);
      if (input_row < 0) continue;
      rows.push_back({(input_plane * input_.spatial[0] + input_row * input_.spatial[1]) * element_,
                      (deep * conv_.axes[1].taps + down) * conv_.axes[width].taps * tap_bytes()});
    }
  }
}

/// Both tensors are gone through in order, so what comes next lies a steady way past the share that is done.
Stencil::Ahead StencilLines::ahead_in(const std::byte* image, bool of_input, const Place& at) const {
  const ConvTensor& tensor = of_input ? input_ : output_;
  const Place& sizes = of_input ? inputs_ : outputs_;
  constexpr Index most_lines = 32;
  const Index tile = gradient_ ? longest_stencil : kernels_.stencil_outputs;
  double place = 0;
  double rate = real(tile * kernels_.stencil_channels * element_) / cache_line;
  for (int index = 0; index < 3; ++index) {
    const ConvAxis& axis = conv_.axes[index];
    const double scale = real(sizes[index]) / real(outputs_[index]);
    const Index lead = !of_input ? 0 : backward_ ? axis.pad / axis.stride : axis.reach() - 1 - axis.pad;
    place += (real(at[index] + (index == width ? 2 * tile : 0)) * scale + real(lead)) * real(tensor.spatial[index]);
    rate *= scale;
  }
  return {image + static_cast<Index>(place) * element_ + 2048, std::min(static_cast<Index>(rate + 0.9), most_lines)};
}

void StencilLines::walk(const Image& image, Index piece, std::vector<Stencil::Row>& rows) const {
  const Index column = piece % pieces_in_line() * piece_;
  const Index row = piece / pieces_in_line() % outputs_[1];
  const Index plane = piece / pieces_in_line() / outputs_[1];
  list_rows(plane, row, rows);

  const ConvAxis& axis = conv_.axes[width];
  Stencil stencil{.rows = rows,
                  .input_step = axis.dilation * input_.spatial[width] * element_,
                  .output_step = period() * output_.spatial[width] * element_,
                  .tap_step = (backward_ ? -axis.stride : 1) * tap_bytes(),
                  .block_bytes = block_bytes(),
                  .channels = image.channels,
                  .epilogue = conv_.epilogue == Epilogue{} ? nullptr : &conv_.epilogue,
                  .ahead = {ahead_in(image.ahead[0], true, {plane, row, column}),
                            ahead_in(image.ahead[1], false, {plane, row, column})}};
  std::byte* output = image.output + (plane * output_.spatial[0] + row * output_.spatial[1]) * element_;
  for (const Strand& strand : strands_) {
    const Index phase = (strand.first_input % axis.dilation + axis.dilation) % axis.dilation;
    stencil.input = image.input + phase * input_.spatial[width] * element_;
    stencil.inputs = ceil_div(inputs_[width] - phase, axis.dilation);
    stencil.first_input = (strand.first_input - phase) / axis.dilation + column / period() * kernel_stride();
    stencil.output = output + (column + strand.first_output) * output_.spatial[width] * element_;
    stencil.outputs = ceil_div(std::min(piece_, outputs_[width] - column) - strand.first_output, period());
    stencil.filter = image.filter + strand.first_tap * tap_bytes();
    stencil.terms = (conv_.taps() - strand.first_tap) * tap_bytes();
    strand.kernel(stencil);
  }
}

}  // namespace convolt::cpu
