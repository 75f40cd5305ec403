// How a product is cut into blocks that fit a thread's cache, and how each block is laid out for the micro-kernel.
#pragma once

#include "cpu/staging.hpp"
#include "runtime/program.hpp"

namespace convolt::cpu {

/// A few neighbouring columns, which one tile serves.
struct Panel {
  const Tile* tile = nullptr;
  double cycles_per_step = 0;  // for all the rows
};

/// A task is a block of each loop but the steps, and a share of the steps' blocks. Nothing here depends on how many
/// threads run it, so neither does the order of any sum.
struct Schedule {
  const Kernels* kernels = nullptr;
  Lanes lanes = Lanes::columns;
  /// Has a loop of each role. With lanes along rows, that loop has become the last group. Steps count words.
  Product product;
  std::array<int, 5> role_starts{};  // the loops of a role are [role_starts[role], role_starts[role + 1])
  int paired = -1;                   // the step whose words are two bf16
  bool reads_in_place = false;       // A is not staged
  bool writes_in_place = false;      // the micro-kernel's stores go to E
  std::vector<Staging> stagings;     // by slot; E's holds the sums
  std::vector<Index> blocks;         // iterations of each loop
  Index splits = 1;
  double cycles = 0;

  int first(Role role) const { return role_starts[static_cast<int>(role)]; }
  int last(Role role) const { return role_starts[static_cast<int>(role) + 1] - 1; }
  Index count(Role role, std::span<const Index> counts) const;
  Index block_count(Role role) const;
  Index tasks() const { return block_count(Role::group) * block_count(Role::column) * block_count(Role::row); }
  /// How many of a role's iterations one vector holds.
  Index per_vector(Role role) const;
  /// The first panel of this many vectors of columns.
  Panel panel(Index vectors, Index rows) const;
  /// Bytes between two iterations of a loop, in the tensor itself.
  Index tensor_stride(int slot, int loop) const;
  std::size_t workspace() const;
};

/// For an algorithm whose instructions this processor has. `swapped` is for the caller to apply.
Schedule schedule(Product product, const CpuAlgorithm& algorithm, int threads);

void run(const Schedule& schedule, const Bindings& bindings);

}  // namespace convolt::cpu
