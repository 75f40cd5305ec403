// Batched tensor contraction, written as a two-operand einsum.
#pragma once

#include <string>

#include "convolt/gemm.hpp"

namespace convolt {

/// `e = epilogue(einsum(equation, a, b), d...)`, with every operand read where it lies.
///
/// Operands: a, b, e, then each D.
struct ContractionProblem {
  DataType dtype = DataType::f32;
  std::string equation;  // such as "ikc,jkc->ijc"
  View a;
  View b;
  View e;
  Epilogue epilogue;
  std::vector<View> d;  // one for each term, with e's sizes; a stride of 0 broadcasts

  friend bool operator==(const ContractionProblem&, const ContractionProblem&) = default;
};

/// The sizes of e. Throws, naming the index, if the equation is malformed or the extents disagree.
Dims contraction_output_sizes(std::string_view equation, const Dims& a, const Dims& b);

/// The same problem over descriptors, with the same addresses. Throws as `contraction_output_sizes` does.
GemmProblem gemm_problem(const ContractionProblem& problem);

}  // namespace convolt
