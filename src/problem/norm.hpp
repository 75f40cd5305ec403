// Normalisation's part of what problem.hpp offers for every problem.
#pragma once

#include "convolt/problem.hpp"

namespace convolt {

std::vector<Operand> operands(const NormProblem& problem);
/// The rules that are particular to normalisation. Those of each operand's view are common to all problems.
void validate(const NormProblem& problem);
Work work(const NormProblem& problem);
std::string to_string(const NormProblem& problem);
std::string identity(const NormProblem& problem);

}  // namespace convolt
