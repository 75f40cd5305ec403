// Tensor descriptors: lengths and strides under a chain of coordinate transforms.
#pragma once

#include "convolt/tensor.hpp"

namespace convolt {

class Descriptor {
 public:
  friend bool operator==(const Descriptor&, const Descriptor&) = default;
};

}  // namespace convolt
