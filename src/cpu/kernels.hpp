// The vector kernels as the rest of the CPU device calls them: one table for each instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "convolt/algorithms/cpu.hpp"
#include "convolt/epilogue.hpp"

namespace convolt::cpu {

using Index = std::int64_t;

constexpr Index ceil_div(Index value, Index divisor) { return value / divisor + (value % divisor > 0 ? 1 : 0); }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }
constexpr double real(Index value) { return static_cast<double>(value); }

/// How one lane's 32 bits lie in memory. A `word` is an f32 or two adjacent bf16; `zipped` is two bf16 that lie apart.
enum class Format { word, bf16, f16, zipped };

constexpr Index cache_line = 64;
constexpr Index word_bytes = 4;
constexpr Index most_lanes = 16;
constexpr Index bytes_of(Format format) { return format == Format::word ? word_bytes : 2; }
constexpr Format format_of(DataType type) {
  if (size_of(type) == word_bytes) return Format::word;
  return type == DataType::bf16 ? Format::bf16 : Format::f16;
}

/// The two ends of a copy. At least one of them holds words.
struct Transfer {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  Format source = Format::word;
  Format target = Format::word;
  Index partner = 0;         // zipped: bytes from the low half to the high one
  std::uint32_t keep = ~0U;  // zipped: the bits that are not padding
};

/// One axis of a copy, with strides in bytes.
struct CopyAxis {
  Index size;
  Index from;
  Index to;
};

/// The three innermost axes of a copy, fastest first.
struct CopyPlane {
  enum class Route { straight, transposed, unzipped, zipped };

  Route route = Route::straight;
  std::array<CopyAxis, 3> axes{};
  int source_axis = 0;  // unless straight: the axis that is contiguous in the source
  int target_axis = 0;  // and in the target
};

/// A row's offsets, in bytes: in A, in the staged sums, and in E itself.
struct Row {
  Index a = 0;
  Index sum = 0;
  Index e = 0;
};

/// A step's offsets, in bytes.
struct Step {
  std::int32_t a = 0;
  std::int32_t b = 0;
};

/// Memory that will be needed soon. Asking for a few lines at a time hides their latency behind the arithmetic; a long
/// burst would be dropped.
struct Lookahead {
  using Run = std::span<const std::byte>;

  const std::byte* line = nullptr;
  const std::byte* run_end = nullptr;
  const Run* next = nullptr;
  const Run* end = nullptr;

  [[gnu::always_inline]] void advance(Index lines) {
    const std::byte* at = line;
    for (; lines >= 4 && run_end - at > 3 * cache_line; lines -= 4, at += 4 * cache_line) {
#pragma GCC unroll 4
      for (Index index = 0; index < 4; ++index) __builtin_prefetch(at + index * cache_line, 0, 2);
    }
    for (; lines > 0; --lines, at += cache_line) {
      if (at >= run_end) [[unlikely]] {
        if (next == end) break;
        at = next->data() - reinterpret_cast<std::uintptr_t>(next->data()) % cache_line;
        run_end = next->data() + next->size();
        ++next;
      }
      __builtin_prefetch(at, 0, 2);
    }
    line = at;
  }
};

/// How the micro-kernel fetches its factors. The first three are those of `Lanes`. In `merged`, a few small groups
/// share a vector of columns, and each lane picks its own group's element from a vector of A.
enum class Mode { columns, groups, rows, merged };

/// What A and B hold: an f32 in each word, or a pair of bf16; or else B holds f32, and A its own narrow type.
enum class Factors { floats, pairs, bf16, f16 };

constexpr int most_lines = 12;  // of any tile
constexpr int most_taps = 4;    // of a step

/// `out[row, j] = addend[row, j] + sum over steps of a[row.a + step.a] * b[step.b, j]`, for a few columns j.
///
/// A tile that slides takes each row as the first of a line, and each step as the first of a few taps. Both go on at
/// the strides in `slide`.
struct Multiply {
  struct Strides {
    Index a = 0;
    Index b = 0;
    Index addend = 0;
    Index out = 0;
  };

  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  const std::byte* addend = nullptr;  // f32; may be null, or `out`
  std::byte* out = nullptr;
  Format format = Format::word;  // of out
  bool streams = false;          // out is whole, aligned vectors of f32, which are to pass the caches by
  Index Row::* out_row = &Row::sum;
  Index addend_mask = -1;                          // of `Row::sum`: 0 adds the same to every row
  std::span<const Row> rows;                       // readable up to a whole tile
  std::array<const Step*, most_taps + 1> steps{};  // those of t taps are [steps[t - 1], steps[t])
  Strides column;
  Strides slide;
  Index repeats = 1;  // the product is done for this many groups, or vectors of groups
  Strides repeat;
  int last_lanes = 0;  // lanes to store of the last vector: that of the last column, or else of the last repeat
  Lookahead* lookahead = nullptr;
  Index stint = 1;       // steps between two calls of the lookahead
  Index prefetches = 0;  // lines in each call
  // Merged: an offset's bits in `pick_mask` are not for the address; they choose a vector of lane numbers in `picks`.
  const std::int32_t* picks = nullptr;
  Index pick_mask = 0;
};

/// A block of sums that stays in registers.
struct Tile {
  /// Does the repeats [first, end) for one tile of rows, and then for the next.
  using Function = void (*)(const Multiply&, Index first, Index end);

  int lines;
  int length;   // rows in a line; a tile with more than one slides
  int columns;  // vectors
  /// By `Mode`, then by `Factors`. Only a tile of one column can be merged, and only with lanes along groups can it
  /// read narrow elements.
  std::array<std::array<Function, 4>, 4> multiply;
};

constexpr int longest_stencil = 8;  // the outputs that a weight gradient takes at a time

/// A run of outputs of a depthwise convolution, in all its channels. With a kernel's `stride`, output `p` adds input
/// `first_input + p * stride + t` of each row, times that row's tap `t`. Offsets and steps are in bytes.
struct Stencil {
  using Function = void (*)(Stencil&);
  struct Row {
    Index input;
    Index filter;
  };
  /// Fetches so many lines for each block of channels.
  struct Ahead {
    const std::byte* line;
    Index lines;

    [[gnu::always_inline]] void advance() {
      for (Index left = lines; left > 0; --left, line += cache_line) __builtin_prefetch(line, 0, 2);
    }
  };

  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::byte* filter = nullptr;  // f32, in blocks of channels; or its gradient
  std::span<const Row> rows;
  Index first_input = 0;
  Index inputs = 0;  // those outside [0, inputs) are padding
  Index outputs = 0;
  Index input_step = 0;
  Index output_step = 0;
  Index tap_step = 0;
  Index block_bytes = 0;
  Index channels = 0;                  // a block or more
  const Epilogue* epilogue = nullptr;  // null if it does nothing
  Index terms = 0;                     // where a block of the filter has its D operands
  std::array<Ahead, 2> ahead{};
};

/// Adds the dot product of a contiguous run of each input to each of a few sums.
struct Dots {
  std::array<const std::byte*, 2> inputs{};
  std::array<Index, 2> pitches{};  // bytes from one output's run to the next one's
  Format format = Format::word;
  Index steps = 0;
  Index outputs = 0;
  float* sums = nullptr;
};

/// A matrix of a normalisation's elements, whose rows are contiguous. Either its columns or its rows are channels.
///
/// With `centred = x - mean`, `y = activation(centred * gain + bias + residual)`. With `g` the gradient before the
/// activation, `dx = g * gain + centred * slope + offset`.
struct Sheet {
  enum Tensor { x, dy, residual, out, dresidual, tensors };  // out is y, or dx if there is a dy

  std::array<std::byte*, tensors> data{};  // null if absent
  std::array<Index, tensors> row_bytes{};
  std::array<Index, tensors> ahead{};  // bytes from an element that is read to one that soon will be
  Format format = Format::word;
  bool streams = false;  // f32 results pass the caches by
  Index rows = 0;
  Index columns = 0;
  bool across_channels = false;
  ActivationFunction activation;

  // For each channel, and readable up to a whole vector.
  const float* mean = nullptr;
  const float* gain = nullptr;
  const float* bias = nullptr;
  const float* slope = nullptr;  // null, with the offset, if the statistics do not depend on x
  const float* offset = nullptr;
  double* sums = nullptr;      // of g, or with no dy of `centred`
  double* products = nullptr;  // of the same, times `centred`
};

/// Where the columns are channels, up to this many rows share one load of the coefficients.
constexpr Index rows_summed = 8;
constexpr Index rows_written = 2;

struct Kernels {
  int lanes;
  bool multiplies_pairs;
  std::span<const Tile> tiles;  // the fastest width first; of a width, the tallest first; those that slide last

  Index stencil_channels;  // in a block
  Index stencil_outputs;   // that stay in registers
  /// Null if there is no such kernel.
  Stencil::Function (*stencil)(int taps, int stride, Format format, bool weight_gradient);

  void (*dots)(const Dots& dots);

  void (*copy)(const Transfer& transfer, const CopyPlane& plane);

  // These take whole vectors.
  void (*scale)(float* values, Index count, float factor);
  void (*combine)(float* values, const float* others, Index count, Combine how, float coefficient);
  void (*activate)(float* values, Index count, const ActivationFunction& function);

  /// Makes the stores that passed the caches by visible to other threads.
  void (*flush)();

  void (*add_up)(const Sheet& sheet);
  void (*normalise)(const Sheet& sheet);
};

template <InstructionSet instructions>
const Kernels& kernels_built_for();

/// The newest that this processor has.
InstructionSet best_instruction_set();

/// For instructions that this processor has.
const Kernels& kernels_for(InstructionSet instructions);

}  // namespace convolt::cpu
