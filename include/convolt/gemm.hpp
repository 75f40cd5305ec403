// The universal GEMM over descriptors.
#pragma once

#include "convolt/descriptor.hpp"
#include "convolt/epilogue.hpp"

namespace convolt {

/// `E[g, m, n] = epilogue(sum over k of A[g, m, k] * B[g, n, k], D...[g, m, n])`. Every descriptor has three axes.
///
/// Operands: a, b, e, then each D.
struct GemmProblem {
  DataType dtype = DataType::f32;
  Descriptor a;
  Descriptor b;
  Descriptor e;
  Epilogue epilogue;
  std::vector<Descriptor> d;  // one for each term

  friend bool operator==(const GemmProblem&, const GemmProblem&) = default;
};

/// A row-major matrix, or a batch of them, as BLAS describes one.
struct Matrix {
  bool transposed = false;
  std::optional<std::int64_t> leading;       // elements between rows as they are stored; packed by default
  std::optional<std::int64_t> batch_stride;  // packed by default; 0 shares one matrix
  int alignment = 16;
};

/// `C = alpha * A * B + beta * C`, where A is (m, k) and B is (k, n) after any transposition.
struct StridedGemm {
  DataType dtype = DataType::f32;
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix a;
  Matrix b;
  Matrix c;
  float alpha = 1;
  float beta = 0;
};

/// Its operands are a, b and c; then c once more, as a D operand, unless beta is 0.
GemmProblem gemm_problem(const StridedGemm& gemm);

}  // namespace convolt
