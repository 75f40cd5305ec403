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

struct Parts {
  const float* sums;  // (part, element)
  int parts;
  int count;  // of elements
};

struct PartialSumsArguments {
  Parts of_filter;  // whose elements are (K, taps, C of a group)
  Parts of_bias;    // has none unless its gradient is wanted
  u8* bias;
  Divider channels;
  Divider columns;
  Divider rows;
  Divider planes;
  TensorArguments filter;
  EpilogueArguments epilogue;
  PerAxis<i64> d_strides[max_terms];
};

}  // namespace convolt::tile
