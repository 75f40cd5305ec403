// The line `einsum`, read and printed.
#include <map>
#include <utility>

#include "problem/checks.hpp"
#include "problem/einsum.hpp"
#include "problem/operation.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

constexpr std::string_view no_indices = "-";  // a scalar's

std::map<char, std::int64_t> read_extents(Words& words) {
  std::map<char, std::int64_t> extents;
  const std::string list = words.find("extents").value_or("");
  for (const std::string_view item : split(list, ",")) {
    if (item.size() < 3 || item[1] != ':') refuse("extents: has `{}`, but each must be like i:384", item);
    if (!extents.emplace(item[0], parse_integer("extents", item.substr(2))).second) {
      refuse("extents: gives index {} twice", item[0]);
    }
  }
  return extents;
}

EpilogueTarget epilogue_target(const ContractionProblem& problem) {
  return {problem.e, problem.e.sizes.size() - 1, problem.dtype};
}

}  // namespace

std::vector<Problem> read_einsum(Words& words, const TextDefaults& line) {
  const auto extents = read_extents(words);
  ContractionProblem problem{.dtype = line.dtype};
  const auto read_operand = [&](std::string_view key, std::string_view after) {
    const std::string indices = words.text(key) == no_indices ? "" : words.text(key);
    Dims sizes;
    for (const char index : indices) {
      if (!extents.contains(index)) refuse("{}: is `{}`, but `extents` must give each of its indices", key, indices);
      sizes.push_back(extents.at(index));
    }
    check_sizes(key, sizes);
    problem.equation.append(indices).append(after);
    return words.view(key, packed(sizes));
  };
  problem.a = read_operand("a", ",");
  problem.b = read_operand("b", "->");
  problem.e = read_operand("out", "");
  parse_choice("pass", words.find("pass").value_or("fwd"), spelled("fwd"));
  problem.epilogue = read_epilogue(words, epilogue_target(problem), problem.d);
  return {problem};
}

std::string text_of(const ContractionProblem& problem) {
  const Einsum einsum = parse_einsum(problem.equation, problem.a.sizes, problem.b.sizes);
  std::string text = "einsum";
  std::string extents;
  std::string views;
  const auto add_operand = [&](std::string_view key, std::string_view indices, View view) {
    text += fmt::format(" {}={}", key, indices.empty() ? no_indices : indices);
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      const std::int64_t extent = einsum.extents.at(indices[axis]);
      if (std::exchange(view.sizes[axis], extent) != extent) view.strides[axis] = 0;  // it broadcasts
      if (extents.contains(std::string{indices[axis], ':'})) continue;
      extents += fmt::format("{}{}:{}", extents.empty() ? " extents=" : ",", indices[axis], extent);
    }
    views += view_text(key, view, packed(view.sizes));
  };
  add_operand("a", einsum.indices[0], problem.a);
  add_operand("b", einsum.indices[1], problem.b);
  add_operand("out", einsum.indices[2], problem.e);
  return fmt::format("{}{} dtype={}{}{}", text, extents, name_of(problem.dtype), views,
                     epilogue_text(problem.epilogue, epilogue_target(problem), problem.d));
}

}  // namespace convolt
