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

/// How one lane's 32 bits lie in memory. A `word` is an f32 or two adjacent bf16; `zipped` is two bf16 that lie apart.
enum class Format { word, bf16, f16, zipped };

constexpr Index word_bytes = 4;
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

/// `out[i, j] = addend[i, j] + sum over k of a[rows[i] + steps[k]] * b[k, j]`, for a few columns j. Offsets are bytes.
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
  const Index* rows = nullptr;   // readable up to a whole tile
  const Index* out_rows = nullptr;
  const Index* steps = nullptr;
  Index row_count = 0;
  Index step_count = 0;
  Index b_step = 0;
  Index addend_row = 0;
  Strides column;
  Index repeats = 1;  // the product is done for this many groups, or vectors of groups
  Strides repeat;
  int last_lanes = 0;  // lanes to store of the last vector: that of the last column, or else of the last repeat
};

/// A block of sums that stays in registers.
struct Tile {
  int rows;
  int columns;  // vectors
  /// By `Lanes`, then by whether a word is a pair of bf16.
  std::array<std::array<void (*)(const Multiply&), 2>, 3> multiply;
};

/// A matrix of a normalisation's elements, whose rows are contiguous. Either its columns or its rows are channels.
///
/// With `centred = x - mean`, `y = activation(centred * gain + bias + residual)`. With `g` the gradient before the
/// activation, `dx = g * gain + centred * slope + offset`.
struct Sheet {
  enum Tensor { x, dy, residual, out, dresidual, tensors };  // out is y, or dx if there is a dy

  std::array<std::byte*, tensors> data{};  // null if absent
  std::array<Index, tensors> row_bytes{};
  Format format = Format::word;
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

struct Kernels {
  int lanes;
  bool multiplies_pairs;
  std::span<const Tile> tiles;  // widest first

  void (*copy)(const Transfer& transfer, const CopyPlane& plane);

  // These take whole vectors.
  void (*scale)(float* values, Index count, float factor);
  void (*combine)(float* values, const float* others, Index count, Combine how, float coefficient);
  void (*activate)(float* values, Index count, const ActivationFunction& function);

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
