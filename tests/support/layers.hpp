// Random convolutions. A layer fixes what kernels are compiled for; each of its problems draws the sizes anew.
#pragma once

#include "convolt/conv.hpp"
#include "support/conformance.hpp"

namespace convolt::test {

struct Layer {
  Pass pass = Pass::forward;
  DataType dtype = DataType::f32;
  Layout layout = Layout::nhwc;
  bool mixed = false;  // whether y has the other layout
  std::int64_t group_inputs = 1;
  std::int64_t group_outputs = 1;
  Dims filter;
  ConvGeometry geometry;
  bool with_dbias = false;
  std::string epilogue;  // its keys
  bool views = false;    // whether tensors get gaps, other orders of axes, broadcasts and poor alignment
};

/// Depthwise, grouped, few-channel, odd or wide, in turn as `index` counts up; likewise the pass.
Layer random_layer(Random& random, int index);
std::string random_epilogue(Random& random);

/// Its multiplications are about `most` or fewer.
ConvProblem random_problem(Random& random, const Layer& layer, double most);

/// The view with gaps, with its axes in another order, or less well aligned. An input may also broadcast.
View distorted(Random& random, View view, DataType dtype, bool input);

}  // namespace convolt::test
