// Picks an algorithm for a problem and builds its program, with no device needed.
#pragma once

#include "convolt/builder.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt {

class Stock;

struct Choice {
  Candidate candidate;
  Chooser chooser = Chooser::cost_model;
  Program program;  // has no steps when the output is empty
};

Ranking rank(const Problem& problem, const Chip& chip);

/// An algorithm as a candidate, whether or not its family proposes it. Throws InvalidArgument if the builder refuses
/// it.
Candidate assess(const Problem& problem, const Chip& chip, const Algorithm& algorithm);

/// The forced algorithm; else a tuning record that the builder accepts; else the best in the pack, if that is
/// nearly the best of all or there is no compiler; else the first of the ranking.
Choice choose(const Problem& problem, const Chip& chip, const PlanOptions& options = {});

/// The share of the best predicted time that a plan gives up so as not to wait for the compiler.
constexpr double forgiven_loss = 0.16;

/// The best candidate that needs no kernel but the stock's, if it gives up no more than `loss`.
std::optional<Choice> choose_stocked(const Problem& problem, const Chip& chip, const Stock& stock, double loss,
                                     std::size_t workspace_limit);

/// Those of `general_algorithms` that take the problem nearly as well as any of them does.
std::vector<Choice> general_choices(const Problem& problem, const Chip& chip);

}  // namespace convolt
