// Any problem that the library solves, and what can be asked of every one.
#pragma once

#include <string>
#include <variant>

#include "convolt/contraction.hpp"
#include "convolt/conv.hpp"
#include "convolt/gemm.hpp"
#include "convolt/norm.hpp"

namespace convolt {

using Problem = std::variant<ConvProblem, GemmProblem, ContractionProblem, NormProblem>;

enum class Access { read, write, update };

/// One of the tensors that a problem is run on.
struct Operand {
  std::string name;
  Access access = Access::read;
  DataType dtype = DataType::f32;
  View view;
  int may_be = -1;  // the written operand whose memory this one may share, element for element
};

/// The tensors that `Plan::run` takes, in its order.
std::vector<Operand> operands(const Problem& problem);

/// Throws InvalidArgument unless the problem has a meaning. Every device is behind this one check.
void validate(const Problem& problem);

/// The least that solving a problem takes.
struct Work {
  double flops = 0;
  double bytes = 0;
};
Work work(const Problem& problem);

/// The problem as one line of text, in normal form.
std::string to_string(const Problem& problem);

/// Bytes that are equal exactly when two problems are, for looking up plans and tuning records.
std::string identity(const Problem& problem);

}  // namespace convolt
