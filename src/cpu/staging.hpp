// How a block of one tensor lies in a thread's scratch memory, and the copies in and out.
#pragma once

#include "cpu/box.hpp"
#include "cpu/product.hpp"

namespace convolt::cpu {

/// An axis of a tensor, walked by at most two loops: its index is as a `Window`'s.
struct StagedAxis {
  /// What may lie between one index and the next in the scratch memory.
  enum class Gap {
    none,
    skew,   // a cache line, if the stride would otherwise crowd a few of the cache's sets
    vector  // the rest of a vector, and a skew
  };
  struct Walker {
    int loop = -1;
    Index scale = 1;
  };

  Index size = 1;
  Index stride = 0;  // bytes
  Index origin = 0;
  Index divisor = 1;
  int window = -1;
  std::array<Walker, 2> walkers;
  Index partner = 0;  // if not 0, a word is the bf16 at an index and the one this much further on
  Gap gap = Gap::none;
  int source = -1;  // see Loop
};

/// The part of a tensor that some iterations of each loop reach, as dense words with the padding written out.
class Staging {
 public:
  Staging() = default;
  /// The axes are slowest first.
  Staging(const Kernels& kernels, ProductTensor tensor, std::vector<StagedAxis> axes, std::size_t loops);

  /// Lays out a block with this many iterations of each loop.
  void shape(std::span<const Index> counts);
  /// The padding of these windows, a bit for each, is left out.
  void cut(unsigned windows) { cuts_ = windows; }

  /// A multiple of the cache line.
  double bytes() const { return bytes_; }
  /// Bytes enough for this block, and for any with fewer iterations.
  Index room() const { return static_cast<Index>(room_); }
  /// Bytes between two iterations of a loop.
  Index stride(int loop) const { return loop_strides_[loop]; }
  /// Bytes between indices this far apart along a window.
  Index along(int window, Index indices) const;
  /// The first index along a window that a block holds.
  Index window_start(int window, std::span<const Index> first) const { return start_of(axis_of(window), first); }
  Box::Cost cost(Box::Far far) const;

  /// See `Box::list_runs`.
  void list_runs(const std::byte* tensor, std::span<const Index> first, Index& lines,
                 std::vector<Lookahead::Run>& runs) const;

  /// `first` is the block's first iteration of each loop.
  void read(const std::byte* tensor, std::span<const Index> first, std::byte* block) const;
  void write(const std::byte* block, std::span<const Index> first, std::byte* tensor) const;

 private:
  /// An axis within the block.
  struct Span {
    Index length = 1;
    Index pitch = 1;  // indices of the tensor between neighbours in the block
    Index stride = 0;
  };

  std::size_t axis_of(int window) const;
  bool is_cut(const StagedAxis& axis) const { return axis.window >= 0 && (cuts_ >> axis.window & 1) != 0; }
  Index start_of(std::size_t axis, std::span<const Index> first) const;
  Format source_format() const;
  void read_from(std::size_t axis, std::span<const Index> first, Box box, Transfer transfer) const;
  void clear(std::size_t axis, Index length, Box box, std::byte* block) const;
  void each_located(std::span<const Index> first, const std::function<void(Index, std::optional<Index>)>& act) const;

  const Kernels* kernels_ = nullptr;
  ProductTensor tensor_;
  std::vector<StagedAxis> axes_;
  std::vector<Span> spans_;
  std::vector<Index> loop_strides_;
  unsigned cuts_ = 0;
  double bytes_ = 0;
  double room_ = 0;
};

}  // namespace convolt::cpu
