// Reads a two-operand einsum equation against its operands' sizes.
#include "problem/einsum.hpp"

#include <algorithm>

#include "problem/checks.hpp"

namespace convolt {
namespace {

constexpr std::string_view letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr std::string_view ellipsis = "...";
constexpr std::array<std::string_view, 3> names{"a", "b", "the output"};

/// One operand's part of the equation.
struct Subscripts {
  std::string named;
  std::size_t ellipsis_at = std::string::npos;

  bool has_ellipsis() const { return ellipsis_at != std::string::npos; }
};

Subscripts read(std::string_view equation, std::string text, std::string_view name) {
  const std::size_t at = text.find(ellipsis);
  if (at != std::string::npos) text.erase(at, ellipsis.size());
  if (const std::size_t bad = text.find_first_not_of(letters); bad != std::string::npos) {
    // A character outside ASCII is several bytes, so the whole run is shown.
    refuse("equation: '{}' has '{}' in {}, where only letters and one '...' may stand", equation,
           text.substr(bad, text.find_first_of(letters, bad) - bad), name);
  }
  return {std::move(text), at};
}

/// The indices that appear once, in alphabetical order, after the ellipsis.
Subscripts implied_output(std::string inputs) {
  Subscripts output{.ellipsis_at = 0};
  std::ranges::sort(inputs);
  for (const char index : inputs) {
    if (std::ranges::count(inputs, index) == 1) output.named += index;
  }
  return output;
}

std::array<Subscripts, 3> read(std::string_view equation) {
  std::string inputs(equation);
  std::erase_if(inputs, [](char letter) { return letter == ' ' || letter == '\t'; });
  const std::size_t arrow = inputs.find("->");
  const std::string output = arrow == std::string::npos ? "" : inputs.substr(arrow + 2);
  inputs = inputs.substr(0, arrow);
  if (const auto commas = std::ranges::count(inputs, ','); commas != 1) {
    refuse("equation: '{}' has {} operands, but must have 2", equation, commas + 1);
  }
  const std::size_t comma = inputs.find(',');
  const Subscripts a = read(equation, inputs.substr(0, comma), names[0]);
  const Subscripts b = read(equation, inputs.substr(comma + 1), names[1]);
  const std::string known = a.named + b.named;
  const Subscripts e = arrow == std::string::npos ? implied_output(known) : read(equation, output, names[2]);
  for (const char index : e.named) {
    if (!known.contains(index)) {
      refuse("equation: '{}' has index '{}' in the output, but in neither operand", equation, index);
    }
    if (std::ranges::count(e.named, index) > 1) {
      refuse("equation: '{}' has index '{}' more than once in the output", equation, index);
    }
  }
  return {a, b, e};
}

}  // namespace

Einsum parse_einsum(std::string_view equation, const Dims& a, const Dims& b) {
  const std::array parts = read(equation);
  const std::array sizes{&a, &b};
  std::array<std::size_t, 3> unnamed{};
  for (int side = 0; side < 2; ++side) {
    check_sizes(names[side], *sizes[side]);
    const std::size_t rank = sizes[side]->size();
    const std::size_t named = parts[side].named.size();
    if (parts[side].has_ellipsis() ? rank < named : rank != named) {
      refuse("{}: has {} axes, but '{}' gives it the {} indices '{}'", names[side], rank, equation, named,
             parts[side].named);
    }
    unnamed[side] = rank - named;
  }
  std::string spare(letters);
  std::erase_if(spare, [&](char letter) { return equation.contains(letter); });
  spare.resize(std::max(unnamed[0], unnamed[1]));
  unnamed[2] = spare.size();

  Einsum einsum;
  for (int side = 0; side < 3; ++side) {
    einsum.indices[side] = parts[side].named;
    if (parts[side].has_ellipsis())
      einsum.indices[side].insert(parts[side].ellipsis_at, spare, spare.size() - unnamed[side]);
  }
  for (int side = 0; side < 2; ++side) {
    const std::string& indices = einsum.indices[side];
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      const char index = indices[axis];
      const std::int64_t size = (*sizes[side])[axis];
      if (const std::int64_t first = (*sizes[side])[indices.find(index)]; first != size) {
        refuse("{}: repeats index '{}' with extents {} and {}, which must be equal", names[side], index, first, size);
      }
      std::int64_t& extent = einsum.extents.try_emplace(index, 1).first->second;
      if (extent != size && extent != 1 && size != 1) {
        const std::size_t place = spare.find(index);
        refuse("b: {} has extent {}, but {} in a; they must be equal, or one must be 1",
               place == std::string::npos ? fmt::format("index '{}'", index) : fmt::format("axis {} of '...'", place),
               size, extent);
      }
      if (size != 1) extent = size;
    }
  }
  return einsum;
}

}  // namespace convolt
