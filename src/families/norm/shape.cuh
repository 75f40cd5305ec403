// The normalisation kernels' compiled-in shape, arguments and shared memory. Host code includes it too.
//
// Kernels see a tensor as (sample, step, column). Every element of a column has the same parameters and statistics, so
// a thread keeps its columns and walks over steps. There is one sample, unless each has statistics of its own. A block
// works on a *part*: one sample, a *strip* of columns and a *split* of the steps. Its threads form `rows` by `lanes`,
// and each loads a *slab* of `unroll` steps before it uses any.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

/// The tensors of x's size. `out` is y or dx.
enum NormRole { norm_x, norm_dy, norm_residual, norm_out, norm_dresidual, norm_roles };
constexpr int norm_inputs = norm_out;

/// A `strided` tensor moves element by element, because its layout or alignment does not suit the walk.
enum class NormAccess { absent, vector, strided };

struct NormShape {
  DataType dtype;
  int backward;
  int frozen;  // backward: the statistics are constants, so dx needs no sum and the first pass writes it
  Activation activation;
  int across;   // a vector is of neighbouring columns; otherwise of one column's elements, and a step is a vector
  int vector;   // elements
  int ragged;   // vectors are aligned in memory, and overhang the ends of their runs
  int general;  // columns and steps have four axes each
  int wide;     // offsets need 64 bits
  int threads;
  int unroll;
  int streaming;
  NormAccess access[norm_roles];

  constexpr bool has(int role) const { return access[role] != NormAccess::absent; }
  constexpr int inputs() const { return has(norm_x) + has(norm_dy) + has(norm_residual); }
  constexpr int thread_columns() const { return across ? vector : 1; }
  constexpr int column_axes() const { return general ? 4 : 1; }
  constexpr int step_axes() const { return general ? 4 : across ? 1 : 2; }
  constexpr int vector_bytes() const { return vector * size_of(dtype); }
  constexpr int slab_bytes() const { return threads * unroll * inputs() * vector_bytes(); }
  /// Of a mean, a sum of squared deviations and a count; backward, of two sums.
  constexpr int total_bytes() const { return backward ? 8 : 16; }
};

/// A run-time divisor. Only `wide` kernels take one past 31 bits.
struct Radix {
  i64 size;
  Divider divider;

  static constexpr Radix of(i64 size) { return {size, Divider::by(size > 0 && size >> 31 == 0 ? size : 1)}; }

  constexpr int quotient(int value) const { return divider.quotient(value); }
  constexpr i64 quotient(i64 value) const { return static_cast<i64>(static_cast<u64>(value) / static_cast<u64>(size)); }

  template <class Index>
  constexpr Index take_digit(Index& value) const {
    const Index whole = value;
    value = quotient(whole);
    return whole - value * static_cast<Index>(size);
  }
};

struct NormTensorArgument {
  void* data;
  i64 sample;  // strides, fastest axis first
  i64 column[4];
  i64 step[4];
  i64 span;  // elements
};

/// Null if absent. The type is an argument because it is read once for each column, and so costs no time.
struct NormVectorArgument {
  void* data;
  DataType dtype;
};

/// Which part a block takes, and which steps a thread.
struct NormTiling {
  int lanes;
  int rows;
  Radix neighbours;  // lanes or rows: whichever lie side by side in memory
  Radix cluster;     // the grid: these splits by strips by the other splits by samples
  Radix strips;
  Radix splits;
  i64 block_columns;
  Radix owned_strips;  // a block that takes several parts: these by splits by samples
  Radix owned_splits;
  i64 owned_parts;
  i64 split_pitch;  // steps
  i64 step_pitch;   // between one thread's steps
  int slabs;        // of one part
  int kept_slabs;   // in shared memory, from the first pass to the second
  int team_bits;    // of the number of threads that add up one column's rows
};

/// How columns' totals make a statistic's. Partial totals lie as (sample, column in the period, repeat, split).
struct NormFolding {
  Radix span;  // columns of one statistic, within the period
  i64 statistics;
  i64 repeats;
  i64 splits;
  Radix channel_partials;
  Radix statistic_partials;
  i64 items;      // the partials to add up: a statistic's, of one sample or of all
  int team_bits;  // of the number of threads that add up one statistic
  int weighted;   // by the scale, which varies within a group
};

struct NormArguments {
  NormTiling tiling;
  i64 columns;
  i64 steps;
  i64 run;  // ragged: elements along the first step axis
  Radix column_axes[3];
  Radix step_axes[3];
  NormTensorArgument tensors[norm_roles];

  Radix period;  // columns before the channels repeat
  Radix channel_columns;
  Radix group_channels;
  Radix minor;  // channel `c` has parameter `c % minor * minor_pitch + c / minor`
  i64 minor_pitch;
  i64 groups;

  NormFolding folding;
  void* partials;
  int inputs_ready;  // the kernels that may still be running write only totals
  void* totals;      // of the statistics, when a kernel of its own finishes them

  float epsilon;
  float momentum;
  float inverse_count;
  float unbiasing;
  float low;  // the activation's
  float high;
  int variance_given;  // `given_spread` is a variance, not an inverse deviation
  NormVectorArgument scale, bias, given_mean, given_spread;
  NormVectorArgument first_result, second_result;  // the mean and inverse deviation, or dbias and dscale
  NormVectorArgument running_mean, running_variance;
};

/// The numbers that a column's elements are computed with: `z = slope * (x - mean) + shift`, and backward
/// `dx = slope * dz + drift * (x - mean) + offset`.
enum class NormTerm { mean, inverse_deviation, slope, shift, drift, offset };

/// Shared memory begins with a total for each wave, for teams of several.
constexpr int norm_wave_bytes = 512;

/// Byte offsets in shared memory. A kernel asks for as much of it as it uses.
struct NormMemory {
  int terms = norm_wave_bytes;
  int statistics;
  int columns;
  int counts;
  int threads;
  int kept;

  constexpr NormMemory(const NormShape& shape, int lanes)
      : statistics(terms + round_up(lanes * shape.thread_columns() * (shape.backward ? 6 : 4) * 4, 16)),
        columns(statistics + round_up(lanes * shape.thread_columns() * shape.total_bytes(), 16)),
        counts(2 * columns - statistics),
        threads(counts + shape.threads * 4),
        kept(threads + shape.threads * shape.thread_columns() * 8) {}
};

}  // namespace convolt::tile
