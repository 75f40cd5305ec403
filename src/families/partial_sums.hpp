// The host half of the kernel that adds up the parts of a weight gradient and of its bias gradient.
#pragma once

#include "families/epilogue.hpp"
#include "families/partial_sums_shape.cuh"
#include "runtime/chip.hpp"

namespace convolt {

/// Either of the pack's two sets of parts may be empty.
inline Launch partial_sums_launch(ArgumentPack<tile::PartialSumsArguments>& pack, DataType dtype,
                                  const Epilogue& epilogue, const Chip& chip) {
  const tile::Parts& most = pack->of_filter.count > 0 ? pack->of_filter : pack->of_bias;
  tile::PartialSumsShape shape{.dtype = storage_of(dtype), .lanes = 1, .epilogue = shape_of(epilogue)};
  const std::int64_t threads_wanted = std::int64_t{chip.multiprocessors} * chip.threads_per_multiprocessor / 2;
  while (shape.lanes < 64 && shape.lanes * 8 < most.parts && std::int64_t{shape.lanes} * most.count < threads_wanted) {
    shape.lanes *= 4;
  }
  const std::int64_t count = std::int64_t{pack->of_filter.count} + pack->of_bias.count;
  return pack.launch({.name = "convolt_add_partial_sums",
                      .header = "families/partial_sums.cuh",
                      .type = "AddPartialSums<" + constant_source("PartialSumsShape", shape) + ">",
                      .threads = shape.threads},
                     tile::ceil_div(count, shape.elements()), shape.threads * sizeof(float));
}

}  // namespace convolt
