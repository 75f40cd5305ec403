// Lays blocks out, and cuts them into the boxes that are copied and the padding that is cleared.
#include "cpu/staging.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace convolt::cpu {
namespace {

double rounded_up(double bytes, double multiple) { return std::ceil(bytes / multiple) * multiple; }

}  // namespace

Staging::Staging(const Kernels& kernels, ProductTensor tensor, std::vector<StagedAxis> axes, std::size_t loops)
    : kernels_(&kernels),
      tensor_(std::move(tensor)),
      axes_(std::move(axes)),
      spans_(axes_.size()),
      loop_strides_(loops) {}

void Staging::shape(std::span<const Index> counts) {
  constexpr double too_large = 0x1p40;  // the search for a block size starts from whole tensors
  const auto vector_bytes = real(kernels_->lanes * word_bytes);
  double bytes = word_bytes;
  double room = word_bytes;
  for (std::size_t index = axes_.size(); index-- > 0;) {
    const StagedAxis& axis = axes_[index];
    if (axis.gap == StagedAxis::Gap::vector) {
      bytes = rounded_up(bytes, vector_bytes);
      room = rounded_up(room, vector_bytes);
    }
    const auto stride = static_cast<Index>(std::min(bytes, too_large));
    Index pitch = 0;
    Index reach = 0;
    for (const auto [loop, scale] : axis.walkers) {
      if (loop < 0 || counts[loop] == 1) continue;
      pitch = std::gcd(pitch, scale);
      reach += scale * (counts[loop] - 1);
    }
    // Such strides would use an eighth of the first-level cache at most, or a quarter for what a window reads again.
    const int crowded = axis.window < 0 ? 512 : 256;
    const bool may_skew = axis.gap != StagedAxis::Gap::none && reach > 0;
    const bool skewed = may_skew && stride % crowded == 0;
    Span& span = spans_[index];
    span.pitch = axis.divisor > 1 ? 1 : std::max<Index>(pitch, 1);
    span.length = reach / (span.pitch * axis.divisor) + 1;
    if (is_cut(axis)) span.length = std::clamp<Index>(ceil_div(axis.size, span.pitch), 1, span.length);
    span.stride = stride + (skewed ? cache_line : 0);
    for (const auto [loop, scale] : axis.walkers) {
      if (loop >= 0)
        loop_strides_[loop] = bytes < too_large ? span.stride * (counts[loop] > 1 ? scale / span.pitch : 1) : 0;
    }
    bytes = (bytes + (skewed ? cache_line : 0)) * real(span.length);
    room = (room + (may_skew && room >= crowded ? cache_line : 0)) * real(span.length);
  }
  bytes_ = rounded_up(bytes, cache_line);
  room_ = rounded_up(room, cache_line) + cache_line;  // the last vector of a window may start at its last word
}

Format Staging::source_format() const {
  const auto paired = std::ranges::find_if(axes_, &StagedAxis::partner);
  if (paired == axes_.end()) return format_of(tensor_.dtype);
  return paired->partner * paired->stride == bytes_of(Format::bf16) ? Format::word : Format::zipped;
}

Box::Cost Staging::cost(Box::Far far) const {
  Box box(far);
  double padded = 1;
  Index partner = 0;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    const Span& span = spans_[axis];
    const Index inside = axes_[axis].window < 0
                             ? span.length
                             : std::clamp<Index>(ceil_div(axes_[axis].size, span.pitch), 1, span.length);
    box.add_between(inside, axes_[axis].stride * span.pitch, span.stride);
    partner += axes_[axis].partner * axes_[axis].stride;
    padded *= real(inside) / real(span.length);
  }
  Box::Cost cost = far == Box::Far::source ? box.cost(*kernels_, {.source = source_format(), .partner = partner})
                                           : box.cost(*kernels_, {.target = format_of(tensor_.dtype)});
  cost.moving += (2 - padded) * bytes_ / 32;
  return cost;
}

std::size_t Staging::axis_of(int window) const {
  return std::ranges::find(axes_, window, &StagedAxis::window) - axes_.begin();
}

Index Staging::along(int window, Index indices) const {
  const Span& span = spans_[axis_of(window)];
  return indices / span.pitch * span.stride;
}

Index Staging::start_of(std::size_t axis, std::span<const Index> first) const {
  const StagedAxis& whole = axes_[axis];
  Index start = whole.origin;
  for (const auto [loop, scale] : whole.walkers) start += loop < 0 ? 0 : scale * first[loop];
  if (!is_cut(whole)) return start;
  start = ceil_div(start, whole.divisor);
  return start < 0 ? start + round_up(-start, spans_[axis].pitch) : start;
}

void Staging::list_runs(const std::byte* tensor, std::span<const Index> first, Index& lines,
                        std::vector<Lookahead::Run>& runs) const {
  if (tensor_.locate) return;
  Box box(Box::Far::source);
  for (std::size_t index = 0; index < axes_.size(); ++index) {
    const StagedAxis& axis = axes_[index];
    const Index pitch = axis.partner == 0 ? spans_[index].pitch : 1;
    const Index start = start_of(index, first);
    const Index begin = start < 0 ? start + round_up(-start, pitch) : start;
    const Index end = std::min(start + (spans_[index].length - 1) * spans_[index].pitch + axis.partner + 1, axis.size);
    if (begin >= end) return;
    tensor += begin * axis.stride;
    box.add({ceil_div(end - begin, pitch), axis.stride * pitch, 0});
  }
  box.list_runs(tensor, size_of(tensor_.dtype), lines, runs);
}

/// Zeros `length` indices of an axis: the part of the slower axes that is in the box, and all of the faster ones.
void Staging::clear(std::size_t axis, Index length, Box box, std::byte* block) const {
  static constexpr std::array<std::byte, word_bytes> zero{};
  box.forget_source();
  box.add({length, 0, spans_[axis].stride});
  for (const Span& span : std::span(spans_).subspan(axis + 1)) box.add({span.length, 0, span.stride});
  box.copy(*kernels_, {.from = zero.data(), .to = block});
}

/// Cuts an axis wherever an element, or its partner, passes into or out of the tensor.
void Staging::read_from(std::size_t axis, std::span<const Index> first, Box box, Transfer transfer) const {
  if (axis == axes_.size()) return box.copy(*kernels_, transfer);
  const StagedAxis& whole = axes_[axis];
  const Span& span = spans_[axis];
  const Index start = start_of(axis, first);
  const auto reaching = [&](Index index) {
    return std::clamp<Index>(ceil_div(index - start, span.pitch), 0, span.length);
  };
  std::array cuts{reaching(-whole.partner), reaching(0), reaching(whole.size - whole.partner), reaching(whole.size),
                  span.length};
  if (cuts[1] > cuts[2]) std::swap(cuts[1], cuts[2]);

  for (Index begin = 0; const Index end : cuts) {
    if (begin == end) continue;
    const Index index = start + begin * span.pitch;
    const bool has_low = index >= 0 && index < whole.size;
    const bool has_high = index + whole.partner >= 0 && index + whole.partner < whole.size;
    Transfer part = transfer;
    part.to += begin * span.stride;
    if (has_low || has_high) {
      part.from += (has_low ? index : index + whole.partner) * whole.stride;
      if (has_low != has_high) {
        part.source = Format::zipped;
        part.keep = has_low ? 0x0000ffffU : 0xffff0000U;
      } else if (whole.partner != 0) {
        part.partner = whole.partner * whole.stride;
      }
      Box longer = box;
      longer.add({end - begin, whole.stride * span.pitch, span.stride});
      read_from(axis + 1, first, longer, part);
    } else if (!is_cut(whole)) {
      clear(axis, end - begin, box, part.to);
    }
    begin = end;
  }
}

/// Calls `act(bytes into the block, bytes into the tensor)` for each element, for a tensor that has no strides.
void Staging::each_located(std::span<const Index> first,
                           const std::function<void(Index, std::optional<Index>)>& act) const {
  std::vector<Index> iterations(first.size());
  const auto walk = [&](const auto& self, std::size_t axis, Index place) -> void {
    if (axis == axes_.size()) {
      const std::optional<Index> offset = tensor_.locate(iterations);
      return act(place, offset ? std::optional(*offset * size_of(tensor_.dtype)) : std::nullopt);
    }
    for (Index index = 0; index < spans_[axis].length; ++index) {
      if (axes_[axis].source >= 0) iterations[axes_[axis].source] = start_of(axis, first) + index;
      self(self, axis + 1, place + index * spans_[axis].stride);
    }
  };
  walk(walk, 0, 0);
}

void Staging::read(const std::byte* tensor, std::span<const Index> first, std::byte* block) const {
  const Format format = source_format();
  if (!tensor_.locate)
    return read_from(0, first, Box(Box::Far::source), {.from = tensor, .to = block, .source = format});
  each_located(first, [&](Index place, std::optional<Index> offset) {
    std::memset(block + place, 0, word_bytes);
    if (offset)
      Box(Box::Far::source).copy(*kernels_, {.from = tensor + *offset, .to = block + place, .source = format});
  });
}

void Staging::write(const std::byte* block, std::span<const Index> first, std::byte* tensor) const {
  const Format format = format_of(tensor_.dtype);
  if (tensor_.locate) {
    return each_located(first, [&](Index place, std::optional<Index> offset) {
      if (offset)
        Box(Box::Far::target).copy(*kernels_, {.from = block + place, .to = tensor + *offset, .target = format});
    });
  }
  Box box(Box::Far::target);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    tensor += start_of(axis, first) * axes_[axis].stride;
    box.add({spans_[axis].length, spans_[axis].stride, axes_[axis].stride});
  }
  box.copy(*kernels_, {.from = block, .to = tensor, .target = format});
}

}  // namespace convolt::cpu
