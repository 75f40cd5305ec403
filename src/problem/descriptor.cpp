// Builds chains of coordinate transforms, and follows them on the host.
#include "convolt/descriptor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "convolt/error.hpp"
#include "problem/trace.hpp"

namespace convolt {
namespace {

/// `sum + a * b`.
std::int64_t checked(std::int64_t sum, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, sum, &result)) {
    throw InvalidArgument(fmt::format("descriptor: {} + {} * {} overflows 64 bits", sum, a, b));
  }
  return result;
}

void require_lengths(const Dims& lengths, std::string_view transform) {
  if (std::ranges::any_of(lengths, [](std::int64_t length) { return length < 0; })) {
    throw InvalidArgument(fmt::format("{}: lengths are {}, but none may be negative", transform, lengths));
  }
}

}  // namespace

Descriptor::Descriptor(View view) : view_(std::move(view)), lengths_(view_.sizes) {
  require_lengths(lengths_, "descriptor");
  if (view_.strides.size() != lengths_.size()) {
    throw InvalidArgument(
        fmt::format("descriptor: strides are {}, but sizes {} need one each", view_.strides, lengths_));
  }
}

std::int64_t Descriptor::length_of(int axis, std::string_view transform) const {
  if (axis < 0 || axis >= std::ssize(lengths_)) {
    throw InvalidArgument(
        fmt::format("{}: axis is {}, but the descriptor has {} axes", transform, axis, lengths_.size()));
  }
  return lengths_[axis];
}

Descriptor Descriptor::then(Transform transform, Dims lengths) const {
  Descriptor next = *this;
  next.transforms_.push_back(std::move(transform));
  next.lengths_ = std::move(lengths);
  return next;
}

Descriptor Descriptor::pad(int axis, std::int64_t before, std::int64_t after) const {
  const std::int64_t length = length_of(axis, "pad");
  require_lengths({before, after}, "pad");
  Dims lengths = lengths_;
  lengths[axis] = checked(checked(length, before, 1), after, 1);
  return then(Pad{axis, before, length, after}, std::move(lengths));
}

Descriptor Descriptor::embed(int axis, Dims lengths, Dims coefficients, std::int64_t origin) const {
  const std::int64_t length = length_of(axis, "embed");
  require_lengths(lengths, "embed");
  if (coefficients.size() != lengths.size()) {
    throw InvalidArgument(
        fmt::format("embed: coefficients are {}, but lengths {} need one each", coefficients, lengths));
  }
  std::int64_t first = origin;
  std::int64_t last = origin;
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    std::int64_t& end = coefficients[index] < 0 ? first : last;
    end = checked(end, lengths[index] - 1, coefficients[index]);
  }
  if (!std::ranges::contains(lengths, 0) && (first < 0 || last >= length)) {
    throw InvalidArgument(
        fmt::format("embed: reaches indices {} to {} of axis {}, whose length is {}", first, last, axis, length));
  }
  Dims all = lengths_;
  all.insert(all.erase(all.begin() + axis), lengths.begin(), lengths.end());
  return then(Embed{axis, std::move(lengths), std::move(coefficients), origin}, std::move(all));
}

Descriptor Descriptor::unmerge(int axis, Dims lengths) const {
  require_lengths(lengths, "unmerge");
  Dims coefficients(lengths.size());
  std::int64_t product = 1;
  for (std::size_t index = lengths.size(); index-- > 0;) {
    coefficients[index] = product;
    product = checked(0, product, lengths[index]);
  }
  if (product != length_of(axis, "unmerge")) {
    throw InvalidArgument(fmt::format("unmerge: lengths are {}, but their product must be axis {}'s length, {}",
                                      lengths, axis, lengths_[axis]));
  }
  return embed(axis, std::move(lengths), std::move(coefficients));
}

Descriptor Descriptor::merge(std::vector<std::vector<int>> groups) const {
  Dims lengths;
  std::vector<int> uses(lengths_.size());
  for (const auto& group : groups) {
    std::int64_t& product = lengths.emplace_back(1);
    for (const int axis : group) {
      product = checked(0, product, length_of(axis, "merge"));
      ++uses[axis];
    }
  }
  if (const auto use = std::ranges::find_if(uses, [](int count) { return count != 1; }); use != uses.end()) {
    throw InvalidArgument(fmt::format("merge: axis {} is in {} groups, but must be in one", use - uses.begin(), *use));
  }
  return then(Merge{std::move(groups), lengths_}, std::move(lengths));
}

Descriptor Descriptor::slice(int axis, std::int64_t begin, std::int64_t end) const {
  if (begin < 0 || end < begin || end > length_of(axis, "slice")) {
    throw InvalidArgument(fmt::format("slice: [{}, {}) is no part of axis {}, whose length is {}", begin, end, axis,
                                      length_of(axis, "slice")));
  }
  return embed(axis, {end - begin}, {1}, begin);
}

Descriptor Descriptor::broadcast(int axis, std::int64_t length) const {
  if (axis != std::ssize(lengths_)) length_of(axis, "broadcast");
  require_lengths({length}, "broadcast");
  Dims lengths = lengths_;
  lengths.insert_range(lengths.begin() + axis, Dims{length});  // `insert` draws a false -Warray-bounds from GCC 16
  return then(Broadcast{axis, length}, std::move(lengths));
}

std::optional<std::int64_t> Descriptor::offset(Dims coordinate) const {
  if (!std::ranges::equal(coordinate, lengths_, [](auto index, auto length) { return index >= 0 && index < length; })) {
    throw InvalidArgument(fmt::format("coordinate: is {}, but the descriptor's lengths are {}", coordinate, lengths_));
  }
  return trace(*this, std::move(coordinate),
               [](std::int64_t index, std::int64_t length) { return index >= 0 && index < length; });
}

}  // namespace convolt
