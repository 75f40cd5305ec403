// Narrows a ranking to the candidates that were asked for, and builds them.
#include "check/selection.hpp"

#include <algorithm>
#include <map>

#include "select/fields.hpp"

namespace convolt {
namespace {

std::vector<Algorithm> matching(const std::vector<Algorithm>& ranked, const std::string& text) {
  const std::size_t family = parse_algorithm(text).index();
  std::vector<Algorithm> found;
  std::vector<Algorithm> changed;
  for (const Algorithm& algorithm : ranked) {
    if (algorithm.index() != family) continue;
    const Algorithm wanted = with_fields(algorithm, text);
    if (wanted == algorithm) found.push_back(wanted);
    if (std::ranges::count(changed, wanted) == 0) changed.push_back(wanted);
  }
  return found.empty() ? changed : found;
}

}  // namespace

std::vector<Choice> select_choices(const Problem& problem, const Chip& chip, const Selection& selection) {
  const std::size_t limit = selection.workspace_limit;
  if (selection.algorithms.empty() && selection.each_family == 0) return {choose(problem, chip, {limit})};

  std::vector<Algorithm> ranked;
  for (const Candidate& candidate : rank(problem, chip).candidates) {
    if (candidate.workspace <= limit) ranked.push_back(candidate.algorithm);
  }
  if (ranked.empty()) return {choose(problem, chip, {limit})};  // there is nothing to write, or this says what is wrong

  std::vector<Choice> choices;
  std::string refusal;
  const auto take = [&](const std::vector<Algorithm>& algorithms) {
    std::map<std::size_t, int> taken;
    for (const Algorithm& algorithm : algorithms) {
      if (taken[algorithm.index()] == std::max(selection.each_family, 1)) continue;
      try {
        choices.push_back(choose(problem, chip, {limit, algorithm}));
        ++taken[algorithm.index()];
      } catch (const InvalidArgument& error) {
        if (refusal.empty()) refusal = error.what();
      }
    }
  };
  if (selection.algorithms.empty()) take(ranked);
  for (const std::string& text : selection.algorithms) take(matching(ranked, text));
  if (choices.empty() && !refusal.empty()) throw InvalidArgument(refusal);
  std::ranges::stable_sort(choices, {}, [](const Choice& choice) { return choice.candidate.predicted_microseconds; });
  return choices;
}

}  // namespace convolt
