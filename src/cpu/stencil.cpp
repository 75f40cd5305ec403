// Shares a depthwise convolution out among the threads, and stages its filter and any image that is channels-first.
#include "cpu/stencil.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "cpu/box.hpp"
#include "cpu/stencil_lines.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

bool lies_as_wanted(const LoweredConv& conv) { return conv.x.channel == 1 && conv.y.channel == 1; }
Index image_pixels(const LoweredConv& conv) { return conv.input_pixels() + conv.output_pixels(); }

Rule broken_rule(const LoweredConv& conv, const Kernels& kernels) {
  constexpr Index most_staged_pixels = 8 << 10;  // of which a block of channels fills a second-level cache
  if (conv.group_inputs != 1 || conv.group_outputs != 1 || conv.groups < kernels.stencil_channels ||
      conv.batch * conv.input_pixels() == 0) {
    return "a stencil needs a block of depthwise groups";
  }
  if (!lies_as_wanted(conv) && image_pixels(conv) > most_staged_pixels) return "a large image must be channels-last";
  const bool by_channel = std::ranges::all_of(conv.d, &ConvTensor::varies_with_channel_alone);
  if (conv.pass == Pass::backward_weights ? conv.epilogue != Epilogue{} : !by_channel) {
    return "a stencil's epilogue may vary only with the channel";
  }
  return {};
}

/// One image of some channels, packed channels-last in f32.
LoweredConv staged_image(LoweredConv conv, Index channels) {
  conv.dtype = DataType::f32;
  conv.groups = channels;
  for (auto [tensor, size] : {std::pair(&conv.x, &ConvAxis::input), std::pair(&conv.y, &ConvAxis::output)}) {
    for (Index index = 2, stride = channels; index >= 0; stride *= conv.axes[index--].*size)
      tensor->spatial[index] = stride;
  }
  return conv;
}

/// A task is a part of the pieces of all images, in a chunk of the blocks of channels. An image that is staged is never
/// divided among parts; one that is not has a single chunk.
class StencilPlan {
 public:
  StencilPlan(const LoweredConv& conv, const CpuAlgorithm& algorithm)
      : conv_(conv),
        kernels_(kernels_for(algorithm.instructions)),
        gradient_(conv.pass == Pass::backward_weights),
        staged_(!lies_as_wanted(conv)),
        element_(size_of(conv.dtype)),
        chunk_(staged_ ? staged_blocks() : blocks()),
        lines_(staged_ ? staged_image(conv, chunk_ * kernels_.stencil_channels) : conv, kernels_),
        grain_(staged_ ? lines_.pieces() : 1),
        parts_(gradient_ ? std::min<Index>(algorithm.splits, grains()) : usual_parts()) {}

  Estimate estimate(const Chip& chip) const {
    if (lines_.broken()) return {.broken = lines_.broken()};
    constexpr double per_product = 0.62;  // cycles
    constexpr double per_call = 120;
    constexpr double per_copy = 150;
    const double per_vector = staged_ ? 7 : 2.5;  // that is read or written
    const double vectors = real(blocks() * kernels_.stencil_channels / kernels_.lanes);
    const double image = vectors * (real(conv_.output_pixels()) * real(conv_.taps()) * per_product +
                                    real(image_pixels(conv_)) * per_vector) +
                         real(chunks() * lines_.calls()) * per_call + (staged_ ? 2 * per_copy * real(blocks()) : 0);
    const double threads = real(std::min<Index>(parts_ * chunks(), chip.multiprocessors));
    const double filter = real(blocks()) * per_copy + vectors * real(conv_.taps() * (gradient_ ? 2 + parts_ : 3));
    return {.microseconds = (real(conv_.batch) * image / threads + filter) / chip.clocks_per_microsecond,
            .workspace = gradient_ ? static_cast<std::size_t>(parts_ * filter_bytes()) : 0};
  }

  void run(const Bindings& bindings) const {
    share_out(parts_ * chunks(), [&](Tasks& tasks) {
      const Index image_bytes = staged_ ? image_pixels(conv_) * chunk_ * lines_.tap_bytes() : 0;
      std::byte* filter = scratch(filter_bytes() + image_bytes);
      std::vector<Stencil::Row> rows;
      bool ready = gradient_;
      while (const auto task = tasks.take()) {
        if (!std::exchange(ready, true)) stage_filter(bindings, filter);
        run_task(bindings, *task / chunks(), *task % chunks() * chunk_, filter, rows);
      }
    });
    if (gradient_) gather_splits(bindings);
  }

 private:
  struct Side {
    const ConvTensor* tensor;
    Index ConvAxis::* size;
    std::byte* staged;
  };

  Index blocks() const { return ceil_div(conv_.groups, kernels_.stencil_channels); }
  Index chunks() const { return ceil_div(blocks(), chunk_); }
  Index grains() const { return conv_.batch * lines_.pieces() / grain_; }
  Index filter_bytes() const { return blocks() * lines_.block_bytes(); }
  Index first_channel(Index block) const {
    return std::min(block * kernels_.stencil_channels, conv_.groups - kernels_.stencil_channels);
  }
  /// The channels of a block that the one before it has too.
  Index overlap(Index block) const { return block * kernels_.stencil_channels - first_channel(block); }

  /// Enough to pay for a line's set-up; an odd number spreads an image over the sets of the cache.
  Index staged_blocks() const {
    constexpr Index block_pixels = 1024;
    return std::min(block_pixels / image_pixels(conv_) | 1, blocks());
  }

  Index usual_parts() const {
    constexpr Index task_products = 1 << 18;
    const Index products = grain_ * lines_.piece_pixels() * chunk_ * kernels_.stencil_channels * conv_.taps();
    return ceil_div(grains(), ceil_div(task_products, products));
  }

  std::byte* partial(const Bindings& bindings, Index split) const {
    return static_cast<std::byte*>(bindings.workspace) + split * filter_bytes();
  }
  static std::byte* data(const Bindings& bindings, const ConvTensor& tensor, Index bytes = 0) {
    return static_cast<std::byte*>(bindings[{tensor.operand, bytes}]);
  }

  /// `memory` has the staged filter, and then room for the staged images.
  void run_task(const Bindings& bindings, Index part, Index first_block, std::byte* memory,
                std::vector<Stencil::Row>& rows) const {
    const Index count = std::min(chunk_, blocks() - first_block);
    const Index start = first_block * lines_.block_bytes();
    const auto edge = [&](Index index) {
      return (grains() / parts_ * index + std::min(grains() % parts_, index)) * grain_;
    };
    const bool backward = conv_.pass == Pass::backward_data;
    std::byte* const images = memory + filter_bytes();
    std::array<Side, 2> sides{
        {{&conv_.x, &ConvAxis::input, images},
         {&conv_.y, &ConvAxis::output, images + (staged_ ? conv_.input_pixels() * chunk_ * lines_.tap_bytes() : 0)}}};
    if (backward) std::swap(sides[0], sides[1]);

    if (gradient_) std::memset(memory + start, 0, count * lines_.block_bytes());
    for (Index piece = edge(part), end = edge(part + 1); piece < end;) {
      const Index image = piece / lines_.pieces();
      const auto far = [&](int side, Index channel) {
        const ConvTensor& tensor = *sides[side].tensor;
        return data(bindings, tensor, (image * tensor.outer + channel * tensor.channel) * element_);
      };
      const auto move = [&](int side, Box::Far end_that_is_far) {
        for (Index block = first_block; staged_ && block < first_block + count; ++block)
          move_block(sides[side], end_that_is_far, far(side, 0), block, block - first_block);
      };
      const Index next = staged_ ? (first_block + count) * kernels_.stencil_channels : 0;
      const StencilLines::Image view{.input = staged_ ? sides[0].staged : far(0, 0),
                                     .output = staged_ ? sides[1].staged : far(1, 0),
                                     .filter = memory + start,
                                     .channels = staged_ ? count * kernels_.stencil_channels : conv_.groups,
                                     .ahead = {far(0, next), far(1, next)}};
      move(0, Box::Far::source);
      if (gradient_) move(1, Box::Far::source);
      for (; piece < std::min(end, (image + 1) * lines_.pieces()); ++piece)
        lines_.walk(view, piece - image * lines_.pieces(), rows);
      if (!gradient_) move(1, Box::Far::target);
    }
    if (gradient_) std::memcpy(partial(bindings, part) + start, memory + start, count * lines_.block_bytes());
  }

  /// Between an image and one `place` among its staged blocks. Only one block writes each channel.
  void move_block(const Side& side, Box::Far far, std::byte* image, Index block, Index place) const {
    const Index skipped = far == Box::Far::target ? overlap(block) : 0;
    Box box(far);
    box.add_between(kernels_.stencil_channels - skipped, side.tensor->channel * element_, word_bytes);
    for (Index index = 2, step = chunk_ * lines_.tap_bytes(); index >= 0; step *= conv_.axes[index--].*side.size)
      box.add_between(conv_.axes[index].*side.size, side.tensor->spatial[index] * element_, step);
    box.copy_between(kernels_, image + (first_channel(block) + skipped) * side.tensor->channel * element_,
                     format_of(conv_.dtype), side.staged + place * lines_.tap_bytes() + skipped * word_bytes);
  }

  /// Between the filter and a block, but for the block's first `skipped` channels.
  void move_taps(const Bindings& bindings, Box::Far far, Index block, Index skipped, std::byte* staged) const {
    Box box(far);
    box.add_between(kernels_.stencil_channels - skipped, conv_.w.outer * element_, word_bytes);
    for (Index index = 2, step = lines_.tap_bytes(); index >= 0; step *= conv_.axes[index--].taps)
      box.add_between(conv_.axes[index].taps, conv_.w.spatial[index] * element_, step);
    box.copy_between(kernels_, data(bindings, conv_.w, (first_channel(block) + skipped) * conv_.w.outer * element_),
                     format_of(conv_.dtype), staged + skipped * word_bytes);
  }

  void stage_filter(const Bindings& bindings, std::byte* staged) const {
    for (Index block = 0; block < blocks(); ++block) {
      move_taps(bindings, Box::Far::source, block, 0, staged);
      staged += conv_.taps() * lines_.tap_bytes();
      for (const auto& [d, term] : std::views::zip(conv_.d, conv_.epilogue.terms)) {
        const Index step = d.channel * size_of(term.dtype);
        Box box(Box::Far::source);
        box.add_between(kernels_.stencil_channels, step, word_bytes);
        box.copy_between(kernels_, data(bindings, d, first_channel(block) * step), format_of(term.dtype), staged);
        staged += lines_.tap_bytes();
      }
    }
  }

  void gather_splits(const Bindings& bindings) const {
    share_out(blocks(), [&](Tasks& shared) {
      while (const auto block = shared.take()) {
        const auto sums = [&](Index split) { return partial(bindings, split) + *block * lines_.block_bytes(); };
        for (Index split = 1; split < parts_; ++split) {
          kernels_.combine(reinterpret_cast<float*>(sums(0)), reinterpret_cast<float*>(sums(split)),
                           lines_.block_bytes() / word_bytes, Combine::add, 1);
        }
        move_taps(bindings, Box::Far::target, *block, overlap(*block), sums(0));
      }
    });
  }

  LoweredConv conv_;
  const Kernels& kernels_;
  bool gradient_;
  bool staged_;
  Index element_;
  Index chunk_;  // blocks
  StencilLines lines_;
  Index grain_;  // pieces that stay in one part
  Index parts_;
};

}  // namespace

Estimate estimate_stencil(const LoweredConv& conv, const CpuAlgorithm& algorithm, const Chip& chip) {
  if (const Rule rule = broken_rule(conv, kernels_for(algorithm.instructions))) return {.broken = rule};
  return StencilPlan(conv, algorithm).estimate(chip);
}

HostCall stencil_call(const LoweredConv& conv, const CpuAlgorithm& algorithm) {
  return [plan = StencilPlan(conv, algorithm)](const Bindings& bindings) { plan.run(bindings); };
}

}  // namespace convolt::cpu
