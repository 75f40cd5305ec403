// What the kernel that adds a weight gradient's parts is given.
#pragma once

#include "tile/epilogue_shape.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

struct PartialSumsShape {
  static constexpr int threads = 256;

  DataType dtype;
  int lanes;  // threads that share one element's parts
  EpilogueShape epilogue;

  constexpr int elements() const { return threads / lanes; }
};

struct PartialSumsArguments {
  const float* partial_sums;  // (part, K, taps, C of a group)
  int parts;
  int count;  // elements of the filter
  Divider channels;
  Divider columns;
  Divider rows;
  Divider planes;
  TensorArguments filter;
  EpilogueArguments epilogue;
  PerAxis<i64> d_strides[max_terms];
};

}  // namespace convolt::tile
