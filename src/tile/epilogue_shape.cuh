// An epilogue as kernels take it: the part that is compiled in, and the part that is an argument.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

struct TermShape {
  Combine combine;
  DataType dtype;
};

struct EpilogueShape {
  int scaled;  // alpha is not 1
  int term_count;
  TermShape terms[max_terms];
  Activation activation;

  constexpr bool is_identity() const { return !scaled && term_count == 0 && activation == Activation::identity; }
};

struct EpilogueArguments {
  float alpha;
  float low;
  float high;
  float coefficients[max_terms];
  const void* d[max_terms];
};

}  // namespace convolt::tile
