// The names of enumerators, as text forms, JSON and error messages spell them.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "convolt/vocabulary.hpp"

namespace convolt {

template <class... Names>
constexpr auto spelled(Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...};
}

/// An enum has names once `enumerators(Enum)` lists them in order.
template <class Enum>
concept Named = requires(Enum value) { enumerators(value); };

template <Named Enum>
constexpr std::string_view name_of(Enum value) {
  return enumerators(value).at(static_cast<std::size_t>(value));
}

template <Named Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  const auto names = enumerators(Enum{});
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index] == name) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

constexpr auto enumerators(DataType) { return spelled("f32", "tf32", "f16", "bf16"); }
constexpr auto enumerators(Combine) { return spelled("add", "multiply"); }
constexpr auto enumerators(Activation) {
  return spelled("identity", "relu", "leaky_relu", "clamp", "sigmoid", "tanh", "silu", "gelu", "hard_swish");
}

}  // namespace convolt
