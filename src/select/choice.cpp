// Asks every family for its candidates, and picks among them.
#include "select/choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "families/family.hpp"
#include "problem/checks.hpp"
#include "problem/conv.hpp"
#include "runtime/backend.hpp"
#include "runtime/compiler.hpp"
#include "runtime/log.hpp"
#include "select/ranker.hpp"
#include "select/records.hpp"
#include "select/stock.hpp"

namespace convolt {
namespace {

bool writes_nothing(const Problem& problem) {
  return std::ranges::all_of(operands(problem), [](const Operand& operand) {
    return operand.access == Access::read || operand.view.count() == 0;
  });
}

bool has_compiler(Target target) try { return make_gpu_compiler(target) != nullptr; } catch (const DeviceError&) {
  return false;
}

/// The bias gradient that a problem asks for, as a pass of its own.
std::optional<Choice> bias_pass_of(const Problem& problem, const Chip& chip, std::size_t workspace_limit) {
  const auto* conv = std::get_if<ConvProblem>(&problem);
  if (conv == nullptr || !conv->with_dbias) return std::nullopt;
  Choice choice = choose(bias_gradient_of(*conv), chip, {workspace_limit});
  renumber_operands(choice.program, {2, dbias_operand(*conv)});
  return choice;
}

/// One family, opened on one problem.
template <class FamilyAlgorithm>
class Offer {
 public:
  Offer(const Problem& problem, const Signature& signature, const Chip& chip, const std::optional<Choice>& bias_pass)
      : signature_(signature), opened_(open_family<FamilyAlgorithm>(problem, signature, chip)), bias_pass_(bias_pass) {}

  Estimate estimate(const FamilyAlgorithm& algorithm) const {
    if (const Rule* rule = std::get_if<Rule>(&opened_)) return {.broken = *rule};
    if (const Rule rule = broken_rule(signature_, algorithm)) return {.broken = rule};
    Estimate cost = family().estimate(algorithm);
    if (bias_pass_ && !cost.sums_bias) {
      cost.microseconds += bias_pass_->candidate.estimated_microseconds;
      cost.workspace = std::max(cost.workspace, bias_pass_->candidate.workspace);
    }
    return cost;
  }

  Program build(const FamilyAlgorithm& algorithm) const {
    Program program = family().build(algorithm);
    if (bias_pass_ && !family().estimate(algorithm).sums_bias) program.steps.append_range(bias_pass_->program.steps);
    return program;
  }

  void add_to(Ranking& ranking) const {
    if (const Rule* rule = std::get_if<Rule>(&opened_)) {
      ranking.refusals.push_back({.family = FamilyAlgorithm::family, .rule = *rule});
      return;
    }
    for (const FamilyAlgorithm& algorithm : family().proposals()) {
      const Estimate cost = estimate(algorithm);
      if (cost.broken) {
        count_refusal(ranking.refusals, cost.broken);
      } else {
        ranking.candidates.push_back({algorithm, cost.microseconds, cost.workspace});
      }
    }
  }

 private:
  const Family<FamilyAlgorithm>& family() const { return *std::get<1>(opened_); }

  static void count_refusal(std::vector<Refusal>& refusals, const Rule& rule) {
    auto same = std::ranges::find_if(refusals, [&](const Refusal& refusal) {
      return refusal.family == FamilyAlgorithm::family && refusal.rule.text() == rule.text();
    });
    if (same == refusals.end()) same = refusals.insert(same, {.family = FamilyAlgorithm::family, .rule = rule});
    ++same->algorithms;
  }

  const Signature& signature_;
  Opened<FamilyAlgorithm> opened_;
  const std::optional<Choice>& bias_pass_;
};

template <class List>
class Offers;

/// Every family, opened on one problem.
template <class... FamilyAlgorithms>
class Offers<std::variant<FamilyAlgorithms...>> {
 public:
  Offers(const Problem& problem, const Chip& chip, std::size_t workspace_limit = PlanOptions().workspace_limit)
      : problem_(problem),
        chip_(chip),
        signature_(signature_of(problem, chip.target)),
        bias_pass_(bias_pass_of(problem, chip, workspace_limit)),
        offers_(Offer<FamilyAlgorithms>(problem, signature_, chip, bias_pass_)...) {}

  Ranking ranking() const {
    Ranking ranking;
    (std::get<Offer<FamilyAlgorithms>>(offers_).add_to(ranking), ...);
    if (predict(ranking.candidates)) ranking.ranked_by = Chooser::ranker;
    std::ranges::stable_sort(ranking.candidates, {}, &Candidate::predicted_microseconds);
    return ranking;
  }

  Candidate assess(const Algorithm& algorithm, std::size_t workspace_limit) const {
    Estimate cost = estimate(algorithm);
    if (!cost.broken && cost.workspace > workspace_limit) cost.broken = "the workspace must be within its limit";
    if (cost.broken) {
      refuse("algorithm: `{}` cannot serve `{}`: {}", describe(algorithm), to_string(problem_), cost.broken.text());
    }
    Candidate candidate{algorithm, cost.microseconds, cost.workspace};
    predict({&candidate, 1});
    return candidate;
  }

  Choice build(const Candidate& candidate, Chooser chooser) const {
    const auto program = [&]<class One>(const One& one) { return std::get<Offer<One>>(offers_).build(one); };
    return {candidate, chooser, std::visit(program, candidate.algorithm)};
  }

  /// Those that break no rule.
  std::vector<Candidate> candidates(std::span<const Algorithm> algorithms) const {
    std::vector<Candidate> valid;
    for (const Algorithm& algorithm : algorithms) {
      const Estimate cost = estimate(algorithm);
      if (!cost.broken) valid.push_back({algorithm, cost.microseconds, cost.workspace});
    }
    predict(valid);
    return valid;
  }

  /// Of a ranking and the stock's own algorithms. With no bound on the `loss`, the general ones join them.
  std::optional<Choice> stocked(Ranking ranking, const Stock& stock, double loss, std::size_t workspace_limit) const {
    constexpr double shortest = 8;  // microseconds; below this the host's cost of a call hides a loss
    std::vector<Candidate>& all = ranking.candidates;
    all.append_range(candidates(stock.algorithms(signature_)));
    if (std::isinf(loss)) all.append_range(candidates(general_algorithms()));
    std::erase_if(all, [&](const Candidate& one) { return one.workspace > workspace_limit; });
    std::ranges::stable_sort(all, {}, &Candidate::predicted_microseconds);
    for (const Candidate& candidate : all) {
      const double best = all[0].predicted_microseconds;
      if (candidate.predicted_microseconds > best + loss * (best + shortest)) break;
      if (Choice choice = build(candidate, ranking.ranked_by); stock.missing(choice.program) == 0) return choice;
    }
    return std::nullopt;
  }

 private:
  Estimate estimate(const Algorithm& algorithm) const {
    return std::visit([&]<class One>(const One& one) { return std::get<Offer<One>>(offers_).estimate(one); },
                      algorithm);
  }

  bool predict(std::span<Candidate> candidates) const {
    const Ranker* ranker = ranker_for(chip_.target);
    return ranker != nullptr && ranker->predict(problem_, chip_, candidates);
  }

  const Problem& problem_;
  const Chip& chip_;
  Signature signature_;
  std::optional<Choice> bias_pass_;
  std::tuple<Offer<FamilyAlgorithms>...> offers_;
};

}  // namespace

Candidate assess(const Problem& problem, const Chip& chip, const Algorithm& algorithm) {
  validate(problem);
  if (writes_nothing(problem)) return {algorithm};
  return Offers<Algorithm>(problem, chip).assess(algorithm, PlanOptions().workspace_limit);
}

Ranking rank(const Problem& problem, const Chip& chip) {
  validate(problem);
  return writes_nothing(problem) ? Ranking{} : Offers<Algorithm>(problem, chip).ranking();
}

Ranking rank(const Problem& problem, const Device& device) { return rank(problem, backend(device).chip()); }

Choice choose(const Problem& problem, const Chip& chip, const PlanOptions& options) {
  validate(problem);
  if (writes_nothing(problem)) return {};
  const Offers<Algorithm> offers(problem, chip, options.workspace_limit);

  if (options.algorithm)
    return offers.build(offers.assess(*options.algorithm, options.workspace_limit), Chooser::caller);
  if (const auto recorded = recorded_algorithm(problem, chip)) {
    try {
      return offers.build(offers.assess(*recorded, options.workspace_limit), Chooser::tuning_record);
    } catch (const InvalidArgument& error) {
      log_line(fmt::format("# tuning record passed over: {}", error.what()));
    }
  }

  const Ranking ranking = offers.ranking();
  if (const Stock* stock = stock_for(chip.target)) {
    auto choice = offers.stocked(ranking, *stock, forgiven_loss, options.workspace_limit);
    if (!choice && !has_compiler(chip.target))
      choice = offers.stocked(ranking, *stock, INFINITY, options.workspace_limit);
    if (choice) return *std::move(choice);
  }
  for (const Candidate& candidate : ranking.candidates) {
    if (candidate.workspace <= options.workspace_limit) return offers.build(candidate, ranking.ranked_by);
  }

  std::string reasons;
  for (const Refusal& refusal : ranking.refusals)
    reasons += fmt::format("; {}: {}", refusal.family, refusal.rule.text());
  refuse("problem: no kernel for {} takes `{}`{}", chip.name, to_string(problem), reasons);
}

std::optional<Choice> choose_stocked(const Problem& problem, const Chip& chip, const Stock& stock, double loss,
                                     std::size_t workspace_limit) {
  const Offers<Algorithm> offers(problem, chip, workspace_limit);
  return offers.stocked(offers.ranking(), stock, loss, workspace_limit);
}

std::vector<Choice> general_choices(const Problem& problem, const Chip& chip) {
  std::vector<Choice> choices;
  if (writes_nothing(problem)) return choices;
  const Offers<Algorithm> offers(problem, chip);
  const std::vector<Candidate> all = offers.candidates(general_algorithms());
  for (const Candidate& one : all) {
    const double best = std::ranges::min(all, {}, &Candidate::predicted_microseconds).predicted_microseconds;
    if (one.predicted_microseconds <= 1.5 * best) choices.push_back(offers.build(one, Chooser::caller));
  }
  return choices;
}

}  // namespace convolt
