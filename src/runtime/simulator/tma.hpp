// The simulated copy engine, for the models of its addressing modes.
#pragma once

#include "runtime/simulator/machine.hpp"

namespace convolt::sim {

/// What the simulator keeps in a TensorMap.
struct MappedTensor {
  u8* base;
  const TensorMapSpec* spec;
};

/// Faults unless `map` lies in the kernel's arguments and was bound.
MappedTensor decode(const tile::TensorMap& map);

/// Where the byte at a shared address lies under a swizzle of 32, 64 or 128 bytes, or 0 for none.
constexpr u32 swizzled(u32 address, int swizzle) {
  return swizzle == 0 ? address : address ^ (address >> 7 & (swizzle / 16 - 1)) << 4;
}

/// The coordinates at which a row of a box begins. A row is box[0] elements along axis 0.
using Row = std::array<std::int64_t, 5>;

/// Poisons the rows' place in shared memory now, and fills it when a thread waits at `barrier`.
void load_rows(void* shared, MappedTensor tensor, std::vector<Row> rows, void* barrier);

}  // namespace convolt::sim
