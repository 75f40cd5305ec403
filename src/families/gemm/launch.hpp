// The arguments that every pipeline's kernel takes, and the kernel that adds up a split reduction.
#pragma once

#include "families/epilogue.hpp"
#include "families/family.hpp"
#include "families/gemm/shapes.cuh"
#include "families/gemm/task.hpp"

namespace convolt::gemm {

struct Tiling {
  std::array<int, 2> tile;  // rows and columns
  int splits = 1;

  /// Of the whole output, not counting splits.
  std::int64_t tiles(const GemmForm& form) const;
};

tile::gemm::Space space_of(const GemmForm& form, const Tiling& tiling);

/// Lets tiles skip the steps of k in which one of an operand's bounds is broken throughout, if the tile's shape lets
/// that be known from its first element. Null if nothing was added.
tile::gemm::Trim* add_trim(tile::gemm::Space& space, const Task& task, int operand, std::size_t bound);

/// Whether an index or an offset may outgrow 32 bits.
bool is_wide(const GemmForm& form, const Tiling& tiling, const Chip& chip);

tile::gemm::OutputShape output_shape(const Task& task, bool partial);

/// Fills in all but the addresses. `along` is the side that vectors run along.
void describe_output(tile::gemm::OutputArguments& output, const Task& task, const Axes& along);

template <class Arguments>
void bind_output(ArgumentPack<Arguments>& pack, const Task& task, const Axes& along) {
  describe_output(pack->output, task, along);
  pack.bind(pack->output.e, task.addresses[GemmForm::e]);
  if (pack->space.order.splits.length > 1) pack.bind(pack->output.partials, {Address::workspace, task.workspace});
  bind_epilogue(pack, pack->output.epilogue, *task.epilogue);
}

/// A kernel in namespace tile::gemm, whose last template argument follows the chains of general operands.
Kernel chained_kernel(const Task& task, std::string name, std::string header, std::string_view type,
                      const std::string& shape, int threads);

/// Adds the cost of storing partial sums and adding them up.
void add_sum_cost(Estimate& estimate, const Task& task, const Tiling& tiling, std::int64_t tiles, const Chip& chip);
/// Appends the kernel that adds them up, if one is due.
void append_sum(Program& program, const Task& task, const Tiling& tiling, const Chip& chip);

}  // namespace convolt::gemm
