// Leads the stencil kernels through one channels-last image, in pieces of lines and in the order of memory.
#pragma once

#include <vector>

#include "convolt/signature.hpp"
#include "cpu/kernels.hpp"
#include "problem/lowering.hpp"

namespace convolt::cpu {

/// Its filter is staged as (block of channels, tap and then D operand, channel), in f32.
class StencilLines {
 public:
  struct Image {
    const std::byte* input;
    std::byte* output;  // for a weight gradient this is dy, which is read
    std::byte* filter;
    Index channels;
    std::array<const std::byte*, 2> ahead;  // memory like the input's and the output's, to be fetched on the way
  };

  /// The convolution is depthwise and not empty.
  StencilLines(const LoweredConv& conv, const Kernels& kernels);

  Rule broken() const { return broken_; }
  Index pieces() const { return outputs_[0] * outputs_[1] * pieces_in_line(); }
  Index piece_pixels() const { return std::min(piece_, outputs_[2]); }
  /// Of kernels, for one image.
  Index calls() const { return pieces() * std::ssize(strands_); }
  Index tap_bytes() const { return kernels_.stencil_channels * word_bytes; }
  Index block_bytes() const { return (conv_.taps() + std::ssize(conv_.d)) * tap_bytes(); }

  /// `rows` only lends its memory.
  void walk(const Image& image, Index piece, std::vector<Stencil::Row>& rows) const;

 private:
  /// The outputs of a line that take the same taps from evenly spaced inputs. There is one for each step of a dilation,
  /// and in backward data for each step of the stride.
  struct Strand {
    Stencil::Function kernel;
    Index first_output;
    Index first_input;  // before the line's start, where there is padding
    Index first_tap;
  };
  using Place = std::array<Index, 3>;

  /// Outputs between two of a strand.
  Index period() const { return conv_.axes[2].dilation * (backward_ ? conv_.axes[2].stride : 1); }
  Index kernel_stride() const { return backward_ ? 1 : conv_.axes[2].stride; }
  Index pieces_in_line() const { return ceil_div(outputs_[2], piece_); }
  Strand strand_at(Index output) const;
  Index input_of(int index, Index output, Index tap) const;
  void list_rows(Index plane, Index row, std::vector<Stencil::Row>& rows) const;
  Stencil::Ahead ahead_in(const std::byte* image, bool of_input, const Place& at) const;

  LoweredConv conv_;
  const Kernels& kernels_;
  bool backward_;
  bool gradient_;
  Index element_;
  ConvTensor input_;
  ConvTensor output_;
  Place inputs_{};
  Place outputs_{};
  Rule broken_;
  std::vector<Strand> strands_;
  Index piece_ = 1;  // outputs of a line that are done together
};

}  // namespace convolt::cpu
