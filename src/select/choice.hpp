// Picks an algorithm for a problem and builds its program, with no device needed.
#pragma once

#include "convolt/builder.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt {

struct Choice {
  Candidate candidate;
  Chooser chooser = Chooser::cost_model;
  Program program;  // has no steps when the output is empty
};

Ranking rank(const Problem& problem, const Chip& chip);

/// An algorithm as a candidate, whether or not its family proposes it. Throws InvalidArgument if the builder refuses
/// it.
Candidate assess(const Problem& problem, const Chip& chip, const Algorithm& algorithm);

/// The forced algorithm; else a tuning record that the builder accepts; else the first of the ranking. With a pack
/// and no compiler, that is the first whose kernels are all in the pack.
Choice choose(const Problem& problem, const Chip& chip, const PlanOptions& options = {});

}  // namespace convolt
