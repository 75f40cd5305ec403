// Channels-last depthwise convolution, straight from and to the tensors: a few pixels at a time, through all channels.
#pragma once

#include "cpu/vector/pointwise.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// A block of channels is a cache line of f32, where the registers allow.
constexpr int stencil_vectors = vector_bytes == cache_line ? 1 : 2;
constexpr Index stencil_channels = stencil_vectors * lanes;
constexpr int stencil_outputs = vector_registers == 32 ? 7 : 4;

template <int taps, int stride, Format format>
class StencilWalk {
 public:
  /// Forward and backward data.
  [[gnu::flatten]] static void produce(Stencil& stencil) {
    constexpr int length = stencil_outputs;
    each_block<length>(stencil, [](const Stencil& line, const Block& block) {
      Floats sums[length][stencil_vectors];
      each_sum(sums, [](Floats& sum, int, int) { sum = splat(0); });
      each_row(line, block, [&](int vector, const std::byte* from, const std::byte* filter) {
        Floats weights[taps];
        unrolled<taps>([&](int tap) { weights[tap] = load<Format::word>(filter + tap * line.tap_step); });
        unrolled<reach(length)>([&](int place) {
          if (block.has(place)) [[likely]] {
            const Floats value = loaded_once(load<format>(from));
            unrolled<length>([&](int output) {
              const int tap = place - output * stride;
              if (tap >= 0 && tap < taps) sums[output][vector] = hn::MulAdd(value, weights[tap], sums[output][vector]);
            });
          }
          from = in_register(from + line.input_step);
        });
      });
      if (line.epilogue != nullptr) finish(sums, *line.epilogue, block.filter + line.terms);
      each_sum(sums, [&](Floats sum, int output, int vector) {
        if (output < block.outputs) store<format>(sum, block.output + output * line.output_step + vector * bytes);
      });
    });
  }

  /// Adds to the filter's gradient. The output is dy.
  [[gnu::flatten]] static void consume(Stencil& stencil) {
    constexpr int length = longest_stencil;
    each_block<length>(stencil, [](const Stencil& line, const Block& block) {
      each_row(line, block, [&](int vector, const std::byte* from, std::byte* filter) {
        Floats sums[taps];
        Floats values[reach(length)];
        unrolled<taps>([&](int tap) { sums[tap] = splat(0); });
        const std::byte* gradients = block.output + vector * bytes;
#pragma GCC unroll 8
        for (int output = 0; output < length; ++output) {
          if (output > 0 && output == block.outputs) break;
          const Floats dy = loaded_once(load<format>(gradients));
          gradients = in_register(gradients + line.output_step);
          unrolled<std::max(taps, stride)>([&](int tap) {
            const int place = output * stride + tap;
            if (output == 0 || tap >= taps - stride) {
              if (tap < taps) values[place] = block.has(place) ? load<format>(from) : splat(0);
              from = in_register(from + line.input_step);
            }
            if (tap < taps) sums[tap] = hn::MulAdd(values[place], dy, sums[tap]);
          });
        }
        unrolled<taps>([&](int tap) {
          std::byte* total = filter + tap * line.tap_step;
          store<Format::word>(load<Format::word>(total) + sums[tap], total);
        });
      });
    });
  }

 private:
  static constexpr Index bytes = lanes * bytes_of(format);

  /// One block of channels, of a few neighbouring outputs.
  struct Block {
    const std::byte* input;
    std::byte* output;
    std::byte* filter;
    int outputs;
    unsigned places;  // a bit for each input that they read and that is not padding

    HWY_INLINE bool has(int place) const { return (places >> place & 1) != 0; }
  };

  static constexpr int reach(int outputs) { return (outputs - 1) * stride + taps; }

  /// The last block overlaps the one before it, so that every vector is whole.
  template <int length>
  static HWY_INLINE void each_block(Stencil& stencil, auto&& act) {
    Stencil line = stencil;  // a copy, which stores to the tensors cannot alias
    for (Index first = 0; first < line.outputs; first += length) {
      const int outputs = static_cast<int>(std::min<Index>(length, line.outputs - first));
      const Index start = line.first_input + first * stride;
      const auto before = [&](Index edge) { return (1U << std::clamp<Index>(edge - start, 0, reach(outputs))) - 1; };
      const unsigned places = before(line.inputs) & ~before(0);
      std::byte* filter = line.filter;
      for (Index next = 0; next < line.channels; next += stencil_channels, filter += line.block_bytes) {
        const Index channel = std::min(next, line.channels - stencil_channels) * bytes_of(format);
        for (Stencil::Ahead& ahead : line.ahead) ahead.advance();
        act(line, Block{line.input + start * line.input_step + channel,
                        line.output + first * line.output_step + channel, filter, outputs, in_register(places)});
      }
    }
    stencil.ahead = line.ahead;
  }

  static HWY_INLINE void each_row(const Stencil& line, const Block& block, auto&& act) {
    for (const Stencil::Row& row : line.rows) {
      unrolled<stencil_vectors>([&](int vector) {
        act(vector, block.input + row.input + vector * bytes, block.filter + row.filter + vector * vector_bytes);
      });
    }
  }

  template <int length>
  static HWY_INLINE void each_sum(Floats (&sums)[length][stencil_vectors], auto&& act) {
    unrolled<length * stencil_vectors>([&](int index) {
      act(sums[index / stencil_vectors][index % stencil_vectors], index / stencil_vectors, index % stencil_vectors);
    });
  }

  template <int length>
  static HWY_INLINE void finish(Floats (&sums)[length][stencil_vectors], const Epilogue& epilogue,
                                const std::byte* terms) {
    if (epilogue.alpha != 1) each_sum(sums, [&](Floats& sum, int, int) { sum *= splat(epilogue.alpha); });
    for (const Term& term : epilogue.terms) {
      each_sum(sums, [&](Floats& sum, int, int vector) {
        sum = combined(sum, load<Format::word>(terms + vector * vector_bytes), term.combine, term.coefficient);
      });
      terms += stencil_vectors * vector_bytes;
    }
    if (epilogue.activation.kind == Activation::identity) return;
    float spilled[length][stencil_channels];
    each_sum(sums, [&](Floats sum, int row, int vector) { hn::StoreU(sum, floats, &spilled[row][vector * lanes]); });
    activate(spilled[0], length * stencil_channels, epilogue.activation);
    each_sum(sums, [&](Floats& sum, int row, int vector) { sum = hn::LoadU(floats, &spilled[row][vector * lanes]); });
  }
};

inline Stencil::Function find_stencil(int taps, int stride, Format format, bool weight_gradient) {
  Stencil::Function found = nullptr;
  with_format(format, [&]<Format known> {
    const auto offer = [&]<int own_taps, int own_stride> {
      using Walk = StencilWalk<own_taps, own_stride, known>;
      if (taps == own_taps && stride == own_stride) found = weight_gradient ? Walk::consume : Walk::produce;
    };
    // All widths occur in the stride phases of backward data; few filters that have a stride are even.
    [&]<int... widths>(std::integer_sequence<int, widths...>) {
      (offer.template operator()<widths + 1, 1>(), ...);
    }(std::make_integer_sequence<int, 7>());
    [&]<int... widths> { (offer.template operator()<widths, 2>(), ...); }.template operator()<3, 5, 7>();
  });
  return found;
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
