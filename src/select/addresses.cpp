// Checks a run's addresses against its operands.
#include "select/addresses.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "convolt/error.hpp"

namespace convolt {
namespace {

/// Bytes that an operand covers of each `period`, counted from its address.
std::int64_t span_within(const Operand& operand, std::int64_t period) {
  const std::int64_t element = size_of(operand.dtype);
  std::int64_t span = element;
  for (std::size_t axis = 0; axis < operand.view.sizes.size(); ++axis) {
    span += (operand.view.sizes[axis] - 1) * (operand.view.strides[axis] * element % period);
  }
  return span;
}

/// Whether two operands keep to different parts of some period, as two channel slices of one tensor do.
bool interleaved(const Operand& first, const Operand& second, std::int64_t distance) {
  return std::ranges::any_of(first.view.strides, [&](std::int64_t stride) {
    const std::int64_t period = stride * size_of(first.dtype);
    if (period <= 0) return false;
    const std::int64_t start = (distance % period + period) % period;
    return start >= span_within(first, period) && start + span_within(second, period) <= period;
  });
}

bool same_elements(const Operand& first, const Operand& second) {
  if (storage_of(first.dtype) != storage_of(second.dtype) || first.view.sizes != second.view.sizes) return false;
  for (std::size_t axis = 0; axis < first.view.sizes.size(); ++axis) {
    if (first.view.sizes[axis] > 1 && first.view.strides[axis] != second.view.strides[axis]) return false;
  }
  return true;
}

}  // namespace

AddressCheck::AddressCheck(const Problem& problem) : operands_(operands(problem)) {
  for (const Operand& operand : operands_) spans_.push_back(operand.view.span() * size_of(operand.dtype));
}

void AddressCheck::operator()(std::span<const void* const> addresses) const {
  if (addresses.size() != operands_.size()) {
    throw InvalidArgument(
        fmt::format("addresses: {} given, but the problem has {} operands", addresses.size(), operands_.size()));
  }
  const auto address = [&](std::size_t index) { return reinterpret_cast<std::intptr_t>(addresses[index]); };
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    const Operand& operand = operands_[index];
    if (spans_[index] == 0) continue;
    const int alignment = std::max(operand.view.alignment, size_of(operand.dtype));
    if (address(index) == 0) throw InvalidArgument(operand.name + ": the address is null, but the tensor is not empty");
    if ((address(index) & (alignment - 1)) != 0) {
      throw InvalidArgument(fmt::format("{}: address {} must be a multiple of {} bytes, the alignment of its view",
                                        operand.name, addresses[index], alignment));
    }
    if (operand.access == Access::read) continue;
    for (std::size_t other = 0; other < operands_.size(); ++other) {
      const std::int64_t distance = address(other) - address(index);
      const bool meet = spans_[other] > 0 && distance < spans_[index] && -distance < spans_[other];
      if (other != index && meet) check_overlap(index, other, distance);
    }
  }
}

void AddressCheck::check_overlap(std::size_t written, std::size_t other, std::int64_t distance) const {
  const Operand& output = operands_[written];
  const Operand& neighbour = operands_[other];
  const bool in_place =
      neighbour.may_be == static_cast<int>(written) && distance == 0 && same_elements(output, neighbour);
  if (in_place || interleaved(output, neighbour, distance)) return;
  throw InvalidArgument(fmt::format("{}: overlaps {}, which starts {} bytes from it; an output needs its own memory",
                                    output.name, neighbour.name, distance));
}

}  // namespace convolt
