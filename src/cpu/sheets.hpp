// Cuts the elements of a normalisation into the sheets that the vector kernels take.
#pragma once

#include <vector>

#include "cpu/kernels.hpp"
#include "problem/norm_lowering.hpp"
#include "runtime/program.hpp"

namespace convolt::cpu {

/// Some channels of a *slice*: the tensor in batch norm, a sample in group norm, or a position per activation.
struct NormBlock {
  Index slice = 0;
  Index first = 0;
  Index channels = 0;
};

class Sheets {
 public:
  Sheets(const LoweredNorm& norm, const Kernels& kernels);

  Index slices() const { return count(slices_); }
  /// Elements in one channel of a slice.
  Index elements() const { return count(lines_) * line_.size * depth_; }
  /// Neighbouring channels that make a run of memory long enough to be read at full speed.
  Index channels_to_stream() const;
  /// The fewest channels that leave no vector partly filled, where a row runs across them.
  Index channels_in_whole_vectors() const;

  /// The first element of x in each of a block's channels.
  void read_firsts(const Bindings& bindings, const NormBlock& block, float* values) const;

  /// Runs a kernel on one of some equal parts of each channel. `sheet` holds all but the tensors and the sizes.
  void walk(void (*kernel)(const Sheet&), Sheet sheet, unsigned tensors, const Bindings& bindings,
            const NormBlock& block, Index part, Index parts) const;

 private:
  using Offsets = std::array<Index, Sheet::tensors>;  // bytes

  struct Axis {
    Index size = 1;
    Offsets strides{};
  };

  static Index count(const std::vector<Axis>& axes);
  static void advance(Offsets& offsets, std::span<const Axis> axes, Index index);
  static bool follows(const Axis& faster, const Axis& slower);
  void set_lookahead(Sheet& sheet) const;
  Offsets start_of(const NormBlock& block) const;
  void stage(void (*kernel)(const Sheet&), const Sheet& whole) const;

  const Kernels* kernels_;
  Format format_;
  std::array<int, Sheet::tensors> operands_{};
  std::vector<Axis> slices_;  // fastest first
  std::vector<Axis> lines_;   // within a slice; fastest first
  Axis line_;
  Axis channel_;
  Offsets column_bytes_{};
  bool across_channels_ = false;
  Index depth_ = 1;    // columns of one channel, side by side
  Index folding_ = 1;  // rows of the tensor in one row of a sheet, if a block has every channel
};

}  // namespace convolt::cpu
