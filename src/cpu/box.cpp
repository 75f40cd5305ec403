// Orders and joins the axes of a copy, and picks the kernel's route through the innermost three.
#include "cpu/box.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace convolt::cpu {
namespace {

void copy_planes(const Kernels& kernels, const CopyPlane& plane, std::span<const CopyAxis> outer, Transfer transfer) {
  if (outer.empty()) return kernels.copy(transfer, plane);
  for (Index index = 0; index < outer.back().size; ++index) {
    copy_planes(kernels, plane, outer.first(outer.size() - 1), transfer);
    transfer.from += outer.back().from;
    transfer.to += outer.back().to;
  }
}

}  // namespace

/// Leaves the axes fastest first at the far end.
void Box::simplify(Transfer& transfer) {
  for (CopyAxis& axis : std::span(axes_.data(), rank_)) {
    if (far_stride(axis) >= 0) continue;
    if (transfer.from != nullptr) {
      transfer.from += (axis.size - 1) * axis.from;
      transfer.to += (axis.size - 1) * axis.to;
    }
    axis = {axis.size, -axis.from, -axis.to};
  }
  std::sort(axes_.begin(), axes_.begin() + rank_, [&](const CopyAxis& left, const CopyAxis& right) {
    return std::pair(far_stride(left), left.to) < std::pair(far_stride(right), right.to);
  });
  for (int axis = rank_ - 1; axis > 0; --axis) {
    CopyAxis& faster = axes_[axis - 1];
    if (axes_[axis].from == faster.from * faster.size && axes_[axis].to == faster.to * faster.size) {
      faster.size *= take(axis).size;
    }
  }
}

CopyAxis Box::take(int axis) {
  if (axis >= rank_) return {1, 0, 0};
  const CopyAxis taken = axes_[axis];
  std::copy(axes_.begin() + axis + 1, axes_.begin() + rank_--, axes_.begin() + axis);
  return taken;
}

CopyPlane Box::take_plane(int lanes, Format source, Format target) {
  using Route = CopyPlane::Route;
  const auto find = [&](Index CopyAxis::* side, Format format) {
    const std::span axes(axes_.data(), rank_);
    return static_cast<int>(std::ranges::find(axes, bytes_of(format), side) - axes.begin());
  };
  const int read = find(&CopyAxis::from, source);
  const int written = find(&CopyAxis::to, target);
  if (read == written || read == rank_ || written == rank_) {
    const int inner = written < rank_ ? written : read < rank_ ? read : 0;
    return {.axes = {take(inner), take(0), take(0)}};
  }

  const CopyAxis reading = axes_[read];
  const CopyAxis writing = axes_[written];
  take(std::max(read, written));
  take(std::min(read, written));
  const auto is_few = [&](Index size) { return size < lanes && std::has_single_bit(static_cast<std::uint64_t>(size)); };
  if (target == Format::word && is_few(reading.size) && writing.from == reading.size * reading.from) {
    return {.route = Route::unzipped, .axes = {reading, writing, take(0)}};
  }
  if (source == Format::word && is_few(writing.size) && reading.to == writing.size * writing.to) {
    return {.route = Route::zipped, .axes = {writing, reading, take(0)}};
  }
  CopyPlane plane{.route = Route::transposed, .axes = {reading, writing, take(0)}, .target_axis = 1};
  if (read > written) {
    std::swap(plane.axes[0], plane.axes[1]);
    std::swap(plane.source_axis, plane.target_axis);
  }
  if (far_stride(plane.axes[2]) < far_stride(plane.axes[1])) {
    std::swap(plane.axes[1], plane.axes[2]);
    (plane.source_axis == 1 ? plane.source_axis : plane.target_axis) = 2;
  }
  return plane;
}

void Box::copy(const Kernels& kernels, Transfer transfer) {
  simplify(transfer);
  const CopyPlane plane = take_plane(kernels.lanes, transfer.source, transfer.target);
  copy_planes(kernels, plane, std::span(axes_.data(), rank_), transfer);
}

/// The bytes that the fastest axes span at the far end without skipping a cache line, and how many axes those are.
std::pair<Index, int> Box::first_run(Index element) const {
  Index run = element;
  int axis = 0;
  for (; axis < rank_ && far_stride(axes_[axis]) < run + cache_line; ++axis)
    run += far_stride(axes_[axis]) * (axes_[axis].size - 1);
  return {run, axis};
}

void Box::list_runs(const std::byte* source, Index element, Index& lines, std::vector<Lookahead::Run>& runs) {
  if (lines <= 0) return;
  Transfer transfer{.from = source};
  simplify(transfer);
  const auto [whole, joined] = first_run(element);
  const Index run = std::min(whole, lines * cache_line);
  const std::size_t first = runs.size();
  runs.emplace_back(transfer.from, run);
  lines -= ceil_div(run, cache_line);
  for (const CopyAxis& axis : std::span(axes_.data() + joined, rank_ - joined)) {
    const std::size_t size = runs.size() - first;
    for (Index copy = 1; copy < axis.size && lines > 0; ++copy) {
      for (std::size_t index = 0; index < size; ++index)
        runs.emplace_back(runs[first + index].data() + copy * axis.from, run);
      lines -= static_cast<Index>(size) * ceil_div(run, cache_line);
    }
  }
}

Box::Cost Box::memory_cost(Index element) {
  constexpr double per_line = 8;
  constexpr double per_run = 120;  // the hardware's own prefetcher starts late, and overshoots
  Transfer no_addresses;
  simplify(no_addresses);

  const auto [run, joined] = first_run(element);
  double runs = 1;
  Index period = 4096;  // a page: where that lies in a cache is beyond a program's control
  for (const CopyAxis& axis : std::span(axes_.data() + joined, rank_ - joined)) {
    runs *= real(axis.size);
    period = std::gcd(period, far_stride(axis));
  }
  const double crowding = runs < 16 ? 1 : std::max(1.0, real(period) / real(round_up(run, cache_line)));
  const double lines = runs * real(ceil_div(run, cache_line));
  return {.waiting = lines * per_line + runs * per_run, .lines = lines, .crowding = crowding};
}

Box::Cost Box::cost(const Kernels& kernels, Transfer transfer) {
  const Format source = transfer.source;
  const Format target = transfer.target;
  Box touched = *this;
  if (source == Format::zipped) touched.add({2, transfer.partner, 0});
  Cost cost = touched.memory_cost(bytes_of(far_ == Far::source ? source : target));

  simplify(transfer);
  const CopyPlane plane = take_plane(kernels.lanes, source, target);
  const auto size = [&](int axis) { return real(plane.axes[axis].size); };
  const auto vectors = [&](int axis) { return real(ceil_div(plane.axes[axis].size, kernels.lanes)); };
  double moving = 0;
  if (plane.route == CopyPlane::Route::straight) {
    const CopyAxis& inner = plane.axes[0];
    const int scalar_ends = (inner.from > 2 * bytes_of(source) ? 1 : 0) + (inner.to != bytes_of(target) ? 1 : 0);
    moving = size(2) * size(1) * (3 + vectors(0) * (1.5 + 8 * scalar_ends) + size(0) * scalar_ends);
  } else if (plane.route == CopyPlane::Route::transposed) {
    moving = size(3 - plane.source_axis - plane.target_axis) * vectors(plane.source_axis) * vectors(plane.target_axis) *
             5 * kernels.lanes;
  } else {
    moving = size(2) * vectors(1) * size(0) * 4;
  }
  moving += 30;
  for (const CopyAxis& axis : std::span(axes_.data(), rank_)) moving *= real(axis.size);
  cost.moving = moving + 400;
  return cost;
}

}  // namespace convolt::cpu
