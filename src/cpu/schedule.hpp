// How a product is cut into blocks that fit a thread's cache, and how each block is laid out for the micro-kernel.
#pragma once

#include "cpu/staging.hpp"
#include "cpu/tiling.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt::cpu {

/// At most this much of the next block is fetched ahead, in cache lines.
constexpr Index lookahead_lines = 8192;

/// A task is a block of each loop but the steps, and a share of the steps' blocks. Nothing here depends on how many
/// threads run it, so neither does the order of any sum.
struct Schedule {
  const Kernels* kernels = nullptr;
  Mode mode = Mode::columns;
  /// Has a loop of each role. With lanes along rows, that loop has become the last group. Steps count words.
  Product product;
  std::array<int, 5> role_starts{};  // the loops of a role are [role_starts[role], role_starts[role + 1])
  int paired = -1;                   // the step whose words are two bf16
  bool pairs_are_whole = false;      // its extent was even
  Tiler tiler;
  std::vector<WindowLoops> windows;
  int sliding = -1;                 // the window that a tile may slide along
  unsigned cuts = 0;                // a bit for each window whose padding is skipped rather than staged
  int picked = -1;                  // merged: the loop over a group's elements of A, if it has several
  std::vector<std::int32_t> picks;  // see Multiply
  std::array<bool, 2> in_place{};   // A or B is not staged
  bool writes_in_place = false;     // the micro-kernel's stores go to E
  bool streams = false;             // and pass the caches by, if E is aligned
  std::vector<Staging> stagings;    // by slot; E's holds the sums
  std::vector<Index> blocks;        // iterations of each loop
  Index splits = 1;
  double cycles = 0;

  int first(Role role) const { return role_starts[static_cast<int>(role)]; }
  int last(Role role) const { return role_starts[static_cast<int>(role) + 1] - 1; }
  Index count(Role role, std::span<const Index> counts) const;
  Index block_count(Role role) const;
  Index tasks() const { return block_count(Role::group) * block_count(Role::column) * block_count(Role::row); }
  /// How many of a role's iterations one vector holds.
  Index per_vector(Role role) const;
  bool along_columns() const { return mode == Mode::columns || mode == Mode::merged; }
  int lanes_loop() const { return last(along_columns() ? Role::column : Role::group); }
  /// The bytes of A that a merged vector of columns picks from.
  Index picked_bytes() const {
    return product.loops[first(Role::column)].extent * std::ssize(picks) / kernels->lanes * word_bytes;
  }
  bool is_cut(std::size_t window) const { return (cuts >> window & 1) != 0; }
  /// Only a block with one vector of columns does.
  bool slides(std::span<const Index> counts) const {
    return sliding >= 0 && count(Role::column, counts) <= per_vector(Role::column);
  }
  Factors factors() const;
  /// The vectors of groups that a tile goes through before the next rows.
  Index groups_together(Index all) const;
  Slide slide(std::size_t window, Index rows, Index steps) const;
  /// Bytes between two iterations of a loop, in the tensor itself.
  Index tensor_stride(int slot, int loop) const;
  std::size_t workspace() const;
};

/// For an algorithm whose instructions this processor has. `swapped` is for the caller to apply.
Schedule schedule(Product product, const CpuAlgorithm& algorithm, const Chip& chip);

/// Fills in the blocks, the cuts and what follows from them.
void search(Schedule& schedule, const CpuAlgorithm& algorithm, const Chip& chip);

void run(const Schedule& schedule, const Bindings& bindings);

}  // namespace convolt::cpu
