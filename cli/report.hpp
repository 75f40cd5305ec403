// Everything that the commands print about problems, for people or as JSON.
#pragma once

#include "runtime/footprint.hpp"
#include "workload.hpp"

namespace convolt::cli {

/// The problem's line, with its name.
std::string title(const ListedProblem& listed);

void print_outcome(const ListedProblem& listed, const Choice& choice, const Outcome& outcome, const Chip& chip,
                   bool json);

struct Explanation {
  Ranking ranking;
  std::size_t listed_candidates = 0;
  std::optional<Choice> choice;    // none if there is no candidate
  std::vector<Footprint> kernels;  // of the choice, if they were compiled
};
void print_explanation(const ListedProblem& listed, const Explanation& explanation, const Chip& chip, bool json);

void print_kernel(const Footprint& kernel, const Binary& binary, const Algorithm& algorithm, bool json);
void print_device(const Device& device, const Chip& chip, bool json);

}  // namespace convolt::cli
