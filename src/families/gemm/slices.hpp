// Bounds the workspace: a task whose repacked operands would be large is done in slices, which take turns in it.
#pragma once

#include "families/gemm/repack.hpp"

namespace convolt::gemm {

/// `repack` of the whole task if that is small enough, else of each slice of one axis. Only the first can be broken.
std::vector<Repacked> repack_in_slices(const Task& task, const GemmAlgorithm& algorithm, bool covers_output,
                                       const Chip& chip);

}  // namespace convolt::gemm
