// The kernel builder: lists a problem's candidates, and checks a signature against an algorithm.
#pragma once

#include <string>
#include <vector>

#include "convolt/error.hpp"
#include "convolt/plan.hpp"

namespace convolt {

struct Candidate {
  Algorithm algorithm;
  double estimated_microseconds = 0;                       // by its family's cost model
  std::size_t workspace = 0;                               // bytes
  double predicted_microseconds = estimated_microseconds;  // as the ranker corrects it, where there is one
};

/// Why a family, or some of its algorithms, cannot take a problem.
struct Refusal {
  std::string_view family;
  Rule rule;
  int algorithms = 0;  // how many broke the rule; 0 when the whole family is out
};

struct Ranking {
  std::vector<Candidate> candidates;  // fastest first, by their predictions
  std::vector<Refusal> refusals;
  Chooser ranked_by = Chooser::cost_model;
};

Ranking rank(const Problem& problem, const Device& device);

Signature signature_of(const Problem& problem, Target target);

template <Rule rule>
struct BrokenRule {
  static_assert(!rule, "the algorithm cannot serve the signature: this template's argument names the rule");
  static constexpr bool none = true;
};

/// A pair that is checked when the program is compiled.
template <Signature signature, auto algorithm>
struct Builder {
  static_assert(BrokenRule<broken_rule(signature, algorithm)>::none);

  static std::string description() { return describe(signature) + "\n" + describe(algorithm); }

  /// Compiles the kernel, for any problem with this signature.
  static Plan plan(const Problem& problem, const Device& device) {
    const Signature found = signature_of(problem, target_of(device));
    if (found != signature) {
      throw InvalidArgument("problem: is " + describe(found) + ", but the builder is for " + describe(signature));
    }
    return {problem, device, {.algorithm = algorithm}};
  }
};

}  // namespace convolt
