// What convolutions, GEMMs and contractions share: a sum of products, its error bound and the epilogue.
#pragma once

#include <functional>

#include "reference/reference.hpp"

namespace convolt::reference {

struct Sum {
  double total = 0;
  double squares = 0;
  double terms = 0;

  void add(double product) {
    total += product;
    squares += product * product;
    ++terms;
  }
};

/// An offset, or a step, in each of the two factors.
struct Pair {
  std::int64_t a = 0;
  std::int64_t b = 0;
};

/// Nested loops over two factors.
struct Nest {
  struct Loop {
    std::int64_t count = 0;
    Pair step;
  };

  Pair start;
  std::vector<Loop> loops;
};

Sum sum_products(const Input& a, const Input& b, Nest nest);

/// A sum of products of `dtype`, with what accumulating it in f32 may lose.
Expected accumulated(const Sum& sum, DataType dtype, bool exact);

/// `d(term)` is the output's element of a D operand.
Expected finish(Expected sum, const Epilogue& epilogue, const std::function<double(std::size_t)>& d);

}  // namespace convolt::reference
