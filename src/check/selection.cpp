// Narrows a ranking to the candidates that were asked for, and builds them.
#include "check/selection.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runtime/compiler.hpp"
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
    if (!std::ranges::contains(changed, wanted)) changed.push_back(wanted);
  }
  return found.empty() ? changed : found;
}

/// A choice counts for less the further it trails its problem's best. Of equals, those that are used first are taken.
std::set<std::string> most_useful_kernels(const std::vector<std::vector<Choice>>& lists, std::size_t most) {
  std::map<std::string, double> worth;
  std::vector<std::string> kernels;
  for (const std::vector<Choice>& choices : lists) {
    for (const Choice& choice : choices) {
      const double speed = choices[0].candidate.predicted_microseconds / choice.candidate.predicted_microseconds;
      for (const Kernel& kernel : kernels_of(choice.program)) {
        const auto [place, is_new] = worth.try_emplace(identity(kernel));
        if (is_new) kernels.push_back(place->first);
        place->second += std::pow(speed, 4);
      }
    }
  }
  std::ranges::stable_sort(kernels, std::greater{}, [&](const std::string& kernel) { return worth[kernel]; });
  kernels.resize(std::min(most, kernels.size()));
  return {kernels.begin(), kernels.end()};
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

std::vector<bool> limit_kernels(std::vector<std::vector<Choice>>& lists, std::size_t most) {
  std::vector<bool> emptied(lists.size());
  if (most == 0) return emptied;
  const std::set<std::string> kept = most_useful_kernels(lists, most);
  const auto needs_another = [&](const Choice& choice) {
    return !std::ranges::all_of(kernels_of(choice.program),
                                [&](const Kernel& one) { return kept.contains(identity(one)); });
  };
  for (std::size_t index = 0; index < lists.size(); ++index) {
    emptied[index] = std::erase_if(lists[index], needs_another) > 0 && lists[index].empty();
  }
  return emptied;
}

}  // namespace convolt
