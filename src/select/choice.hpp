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

/// The forced algorithm; else a tuning record that the builder accepts; else the cost model's first pick.
Choice choose(const Problem& problem, const Chip& chip, const PlanOptions& options = {});

}  // namespace convolt
