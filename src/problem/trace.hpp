// Follows a coordinate down a descriptor's chain, in numbers or in source text.
#pragma once

#include "convolt/descriptor.hpp"

namespace convolt {

/// The offset of a coordinate; none once `inside(index, length)` finds it in padding. An `Index` is made from an
/// integer, and has `+` with its own kind and `*`, `/` and `%` with integers.
template <class Index>
std::optional<Index> trace(const Descriptor& descriptor, std::vector<Index> at, auto&& inside) {
  const auto& chain = descriptor.transforms();
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
    if (const auto* pad = std::get_if<Descriptor::Pad>(&*link)) {
      at[pad->axis] = at[pad->axis] + Index(-pad->before);
      if (!inside(at[pad->axis], pad->length)) return std::nullopt;
    } else if (const auto* embed = std::get_if<Descriptor::Embed>(&*link)) {
      Index index(embed->origin);
      auto place = at.begin() + embed->axis;
      for (const std::int64_t coefficient : embed->coefficients) {
        index = index + *place * coefficient;
        place = at.erase(place);
      }
      at.insert(place, index);
    } else if (const auto* merge = std::get_if<Descriptor::Merge>(&*link)) {
      std::vector<Index> digits(merge->lengths.size(), Index(0));
      for (std::size_t group = 0; group < at.size(); ++group) {
        for (auto axis = merge->groups[group].rbegin(); axis != merge->groups[group].rend(); ++axis) {
          digits[*axis] = at[group] % merge->lengths[*axis];
          at[group] = at[group] / merge->lengths[*axis];
        }
      }
      at = std::move(digits);
    } else {
      at.erase(at.begin() + std::get<Descriptor::Broadcast>(*link).axis);
    }
  }
  Index offset(0);
  for (std::size_t axis = 0; axis < at.size(); ++axis) offset = offset + at[axis] * descriptor.view().strides[axis];
  return offset;
}

}  // namespace convolt
