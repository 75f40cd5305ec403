// The one gather and scatter of the CPU device: a copy between two strided boxes, of any rank, layout and type.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/kernels.hpp"

namespace convolt::cpu {

class Box {
 public:
  /// Which end of the copy is the caller's tensor. That end is walked in order; the other is in the cache.
  enum class Far { source, target };

  struct Cost {
    double moving = 0;    // cycles in the vector units
    double waiting = 0;   // cycles for memory
    double lines = 0;     // of the cache, at the far end
    double crowding = 1;  // how many times fewer sets of a cache those fall in than they might
  };

  explicit Box(Far far) : far_(far) {}
  Box(const Box& other) : far_(other.far_), rank_(other.rank_) {
    std::copy_n(other.axes_.begin(), rank_, axes_.begin());
  }
  Box& operator=(const Box&) = delete;

  void add(const CopyAxis& axis) {
    if (axis.size != 1) axes_[rank_++] = axis;
  }

  void add_between(Index size, Index far_stride, Index near_stride) {
    add(far_ == Far::source ? CopyAxis{size, far_stride, near_stride} : CopyAxis{size, near_stride, far_stride});
  }

  /// Makes every element come from the same one.
  void forget_source() {
    for (CopyAxis& axis : std::span(axes_.data(), rank_)) axis.from = 0;
  }

  /// These use the box up.
  void copy_between(const Kernels& kernels, std::byte* far, Format format, std::byte* near) {
    copy(kernels, far_ == Far::source ? Transfer{far, near, format} : Transfer{near, far, Format::word, format});
  }
  void copy(const Kernels& kernels, Transfer transfer);
  Cost cost(const Kernels& kernels, Transfer transfer);
  /// Appends the source's contiguous runs while there are `lines` left.
  void list_runs(const std::byte* source, Index element, Index& lines, std::vector<Lookahead::Run>& runs);

 private:
  Index far_stride(const CopyAxis& axis) const { return far_ == Far::source ? axis.from : axis.to; }
  Cost memory_cost(Index element);
  void simplify(Transfer& transfer);
  CopyPlane take_plane(int lanes, Format source, Format target);
  CopyAxis take(int axis);
  std::pair<Index, int> first_run(Index element) const;

  Far far_;
  int rank_ = 0;
  std::array<CopyAxis, 64> axes_;  // each has two elements or more, and their number fits 63 bits
};

}  // namespace convolt::cpu
