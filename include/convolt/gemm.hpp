// The universal GEMM over descriptors.
#pragma once

#include "convolt/descriptor.hpp"
#include "convolt/epilogue.hpp"

namespace convolt {

/// `E[g, m, n] = epilogue(sum over k of A[g, m, k] * B[g, n, k], D...[g, m, n])`.
///
/// Operands: a, b, e, then each D.
struct GemmProblem {
  DataType dtype = DataType::f32;
  Descriptor a;
  Descriptor b;
  Descriptor e;
  Epilogue epilogue;
  std::vector<Descriptor> d;

  friend bool operator==(const GemmProblem&, const GemmProblem&) = default;
};

}  // namespace convolt
