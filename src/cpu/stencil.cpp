// Cuts a depthwise convolution into pieces of lines, in the order of memory, and stages its filter.
#include "cpu/stencil.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "cpu/box.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

constexpr int width = 2;

/// The outputs of a line that take the same taps from evenly spaced inputs. There is one for each step of a dilation,
/// and in backward data for each step of the stride.
struct Strand {
  Stencil::Function kernel;
  Index first_output;
  Index first_input;  // before the line's start, where there is padding
  Index first_tap;
};

class StencilPlan {
 public:
  StencilPlan(const LoweredConv& conv, const CpuAlgorithm& algorithm)
      : conv_(conv),
        kernels_(kernels_for(algorithm.instructions)),
        backward_(conv.pass == Pass::backward_data),
        gradient_(conv.pass == Pass::backward_weights),
        element_(size_of(conv.dtype)),
        splits_(algorithm.splits),
        input_(backward_ ? conv.y : conv.x),
        output_(backward_ ? conv.x : conv.y) {
    for (int index = 0; index < 3; ++index) {
      inputs_[index] = backward_ ? conv.axes[index].output : conv.axes[index].input;
      outputs_[index] = backward_ ? conv.axes[index].input : conv.axes[index].output;
    }
    broken_ = broken_rule();
    if (broken_) return;
    const ConvAxis& axis = conv.axes[width];
    for (Index first = 0; first < std::min(period(), outputs_[width]); ++first)
      strands_.push_back(strand_at(axis, first));
    if (std::ranges::contains(strands_, nullptr, &Strand::kernel))
      broken_ = "a stencil is up to 7 wide, or at stride 2 is 3, 5 or 7";
    constexpr Index piece_elements = 16 << 10;
    constexpr Index whole_tiles = 56;
    piece_ = round_up(ceil_div(piece_elements, conv.groups * period()), whole_tiles) * period();
  }

  Estimate estimate(const Chip& chip) const {
    if (broken_) return {.broken = broken_};
    constexpr double per_product = 0.62;  // cycles
    constexpr double per_vector = 2.5;    // that is read or written
    constexpr double per_strand = 120;
    constexpr double per_staged_block = 150;
    const double vectors = real(blocks() * kernels_.stencil_channels / kernels_.lanes);
    const double pixels = real(conv_.batch * conv_.output_pixels());
    const double all = vectors * (pixels * real(conv_.taps()) * per_product +
                                  (pixels + real(conv_.batch * conv_.input_pixels())) * per_vector) +
                       real(pieces() * std::ssize(strands_)) * per_strand;
    const double threads = real(std::min<Index>(tasks(), chip.multiprocessors));
    const double staging = real(blocks()) * per_staged_block + vectors * real(conv_.taps() * (2 + splits_));
    return {.microseconds = (all / threads + staging) / chip.clocks_per_microsecond,
            .workspace = gradient_ ? static_cast<std::size_t>(tasks() * filter_bytes()) : 0};
  }

  void run(const Bindings& bindings) const {
    const Index count = tasks();
    share_out(count, [&](Tasks& shared) {
      std::byte* filter = scratch(filter_bytes());
      std::vector<Stencil::Row> rows;
      bool staged = gradient_;
      while (const auto task = shared.take()) {
        if (gradient_) std::memset(filter, 0, filter_bytes());
        if (!std::exchange(staged, true)) stage_filter(bindings, filter);
        const auto edge = [&](Index index) { return pieces() / count * index + std::min(pieces() % count, index); };
        for (Index piece = edge(*task); piece < edge(*task + 1); ++piece) walk(bindings, piece, filter, rows);
        if (gradient_) std::memcpy(partial(bindings, *task), filter, filter_bytes());
      }
    });
    if (gradient_) gather_splits(bindings);
  }

 private:
  Rule broken_rule() const {
    if (conv_.group_inputs != 1 || conv_.group_outputs != 1 || conv_.x.channel != 1 || conv_.y.channel != 1 ||
        conv_.groups < kernels_.stencil_channels || conv_.batch * conv_.input_pixels() == 0) {
      return "a stencil needs channels-last, and a block of depthwise groups";
    }
    if (conv_.axes[width].stride > 1 && conv_.axes[width].dilation > 1) return "a stencil has a stride or a dilation";
    const auto by_channel = [](const ConvTensor& d) { return d.outer == 0 && d.spatial == decltype(d.spatial){}; };
    if (gradient_ ? conv_.epilogue != Epilogue{} : !std::ranges::all_of(conv_.d, by_channel)) {
      return "a stencil's epilogue may vary only with the channel";
    }
    return {};
  }

  /// Outputs between two of a strand.
  Index period() const { return conv_.axes[width].dilation * (backward_ ? conv_.axes[width].stride : 1); }
  Index kernel_stride() const { return backward_ ? 1 : conv_.axes[width].stride; }

  Strand strand_at(const ConvAxis& axis, Index output) const {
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

  Index pieces_in_line() const { return ceil_div(outputs_[width], piece_); }
  Index pieces() const { return conv_.batch * outputs_[0] * outputs_[1] * pieces_in_line(); }
  Index tasks() const {
    constexpr Index task_products = 1 << 18;
    const Index products = std::min(piece_, outputs_[width]) * conv_.groups * conv_.taps();
    return gradient_ ? std::min(splits_, pieces()) : ceil_div(pieces(), ceil_div(task_products, products));
  }

  // The staged filter is (block of channels, tap and then term, channel), in f32.
  Index blocks() const { return ceil_div(conv_.groups, kernels_.stencil_channels); }
  Index tap_bytes() const { return kernels_.stencil_channels * word_bytes; }
  Index block_bytes() const { return (conv_.taps() + std::ssize(conv_.d)) * tap_bytes(); }
  Index filter_bytes() const { return blocks() * block_bytes(); }
  Index first_channel(Index block) const {
    return std::min(block * kernels_.stencil_channels, conv_.groups - kernels_.stencil_channels);
  }
  std::byte* partial(const Bindings& bindings, Index split) const {
    return static_cast<std::byte*>(bindings.workspace) + split * filter_bytes();
  }
  static std::byte* data(const Bindings& bindings, const ConvTensor& tensor, Index bytes = 0) {
    return static_cast<std::byte*>(bindings[{tensor.operand, bytes}]);
  }

  /// Between the filter and a block, but for the block's first `skipped` channels.
  void move_taps(const Bindings& bindings, Box::Far far, Index block, Index skipped, std::byte* staged) const {
    Box box(far);
    box.add_between(kernels_.stencil_channels - skipped, conv_.w.outer * element_, word_bytes);
    for (Index index = width, step = tap_bytes(); index >= 0; step *= conv_.axes[index--].taps)
      box.add_between(conv_.axes[index].taps, conv_.w.spatial[index] * element_, step);
    box.copy_between(kernels_, data(bindings, conv_.w, (first_channel(block) + skipped) * conv_.w.outer * element_),
                     format_of(conv_.dtype), staged + skipped * word_bytes);
  }

  void stage_filter(const Bindings& bindings, std::byte* staged) const {
    for (Index block = 0; block < blocks(); ++block) {
      move_taps(bindings, Box::Far::source, block, 0, staged);
      staged += conv_.taps() * tap_bytes();
      for (const auto& [d, term] : std::views::zip(conv_.d, conv_.epilogue.terms)) {
        const Index step = d.channel * size_of(term.dtype);
        Box box(Box::Far::source);
        box.add_between(kernels_.stencil_channels, step, word_bytes);
        box.copy_between(kernels_, data(bindings, d, first_channel(block) * step), format_of(term.dtype), staged);
        staged += tap_bytes();
      }
    }
  }

  void gather_splits(const Bindings& bindings) const {
    share_out(blocks(), [&](Tasks& shared) {
      while (const auto block = shared.take()) {
        const auto sums = [&](Index split) { return partial(bindings, split) + *block * block_bytes(); };
        for (Index split = 1; split < tasks(); ++split) {
          kernels_.combine(reinterpret_cast<float*>(sums(0)), reinterpret_cast<float*>(sums(split)),
                           block_bytes() / word_bytes, Combine::add, 1);
        }
        move_taps(bindings, Box::Far::target, *block, *block * kernels_.stencil_channels - first_channel(*block),
                  sums(0));
      }
    });
  }

  /// The input that an output reads through a tap, along depth or height; negative if there is none.
  Index input_of(int index, Index output, Index tap) const {
    const ConvAxis& axis = conv_.axes[index];
    Index input = output * axis.stride + tap * axis.dilation - axis.pad;
    if (backward_) {
      input = output + axis.pad - tap * axis.dilation;
      if (axis.stride > 1) input = input % axis.stride == 0 ? input / axis.stride : -1;
    }
    return input < inputs_[index] ? input : -1;
  }

  void list_rows(Index plane, Index row, std::vector<Stencil::Row>& rows) const {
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
  Stencil::Ahead ahead_in(const std::byte* image, const ConvTensor& tensor, const std::array<Index, 3>& sizes,
                          const std::array<Index, 3>& at, bool windowed) const {
    constexpr Index most_lines = 32;
    const Index tile = gradient_ ? longest_stencil : kernels_.stencil_outputs;
    double place = 0;
    double rate = real(tile * kernels_.stencil_channels * element_) / cache_line;
    for (int index = 0; index < 3; ++index) {
      const ConvAxis& axis = conv_.axes[index];
      const double scale = real(sizes[index]) / real(outputs_[index]);
      const Index lead = !windowed ? 0 : backward_ ? axis.pad / axis.stride : axis.reach() - 1 - axis.pad;
      place += (real(at[index] + (index == width ? 2 * tile : 0)) * scale + real(lead)) * real(tensor.spatial[index]);
      rate *= scale;
    }
    return {image + static_cast<Index>(place) * element_ + 2048, std::min(static_cast<Index>(rate + 0.9), most_lines)};
  }

  void walk(const Bindings& bindings, Index piece, std::byte* filter, std::vector<Stencil::Row>& rows) const {
    const auto take = [&](Index size) { return std::exchange(piece, piece / size) % size; };
    const Index column = take(pieces_in_line()) * piece_;
    const Index row = take(outputs_[1]);
    const Index plane = take(outputs_[0]);
    const std::byte* input = data(bindings, input_, piece * input_.outer * element_);
    std::byte* output = data(bindings, output_, piece * output_.outer * element_);
    list_rows(plane, row, rows);

    const ConvAxis& axis = conv_.axes[width];
    Stencil stencil{.rows = rows,
                    .input_step = axis.dilation * input_.spatial[width] * element_,
                    .output_step = period() * output_.spatial[width] * element_,
                    .tap_step = (backward_ ? -axis.stride : 1) * tap_bytes(),
                    .block_bytes = block_bytes(),
                    .channels = conv_.groups,
                    .epilogue = conv_.epilogue == Epilogue{} ? nullptr : &conv_.epilogue,
                    .ahead = {ahead_in(input, input_, inputs_, {plane, row, column}, true),
                              ahead_in(output, output_, outputs_, {plane, row, column}, false)}};
    output += (plane * output_.spatial[0] + row * output_.spatial[1]) * element_;
    for (const Strand& strand : strands_) {
      const Index phase = (strand.first_input % axis.dilation + axis.dilation) % axis.dilation;
      stencil.input = input + phase * input_.spatial[width] * element_;
      stencil.inputs = ceil_div(inputs_[width] - phase, axis.dilation);
      stencil.first_input = (strand.first_input - phase) / axis.dilation + column / period() * kernel_stride();
      stencil.output = output + (column + strand.first_output) * output_.spatial[width] * element_;
      stencil.outputs = ceil_div(std::min(piece_, outputs_[width] - column) - strand.first_output, period());
      stencil.filter = filter + strand.first_tap * tap_bytes();
      stencil.terms = (conv_.taps() - strand.first_tap) * tap_bytes();
      strand.kernel(stencil);
    }
  }

  LoweredConv conv_;
  const Kernels& kernels_;
  bool backward_;
  bool gradient_;
  Index element_;
  Index splits_;
  ConvTensor input_;
  ConvTensor output_;  // for a weight gradient this is dy, which is read
  std::array<Index, 3> inputs_{};
  std::array<Index, 3> outputs_{};
  Rule broken_;
  std::vector<Strand> strands_;
  Index piece_ = 1;  // outputs of a line that are done together
};

}  // namespace

Estimate estimate_stencil(const LoweredConv& conv, const CpuAlgorithm& algorithm, const Chip& chip) {
  return StencilPlan(conv, algorithm).estimate(chip);
}

HostCall stencil_call(const LoweredConv& conv, const CpuAlgorithm& algorithm) {
  return [plan = StencilPlan(conv, algorithm)](const Bindings& bindings) { plan.run(bindings); };
}

}  // namespace convolt::cpu
