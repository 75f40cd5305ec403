// Picks the multiply-accumulate atom for a type on this target.
//
// An atom has a wave compute C (m x n) += A (m x k) * B (n x k) transposed, and offers:
//
//   m, n, k                    its shape; see atom_shape
//   A, B, C                    a lane's part of each operand; C is `sums` floats
//   row, column (lane, sum)    where a lane's sum lies in C; `run` consecutive sums are neighbours in a row
//   load_a, load_b <major> (lane, address)
//                              a fragment from shared memory. `address(i, j)` points at element j along k of line i.
//                              Aligned runs of 16 bytes along the major axis must be contiguous; nothing else need be
//   gather_b(lane, word)       matrix units only: a fragment whose 32 bits from element j of line i on are `word(i, j)`
//   multiply(c, a, b)
//   Half                       where the hardware has one: the atom with the same C and half the k
#pragma once

#include "tile/atoms/fma.cuh"
#include "tile/atoms/mfma_wmma.cuh"
#include "tile/atoms/mma_sync.cuh"

namespace convolt::tile {

/// `columns` is 16, or atom_shape's n.
template <DataType type, int columns = 16>
using Atom = If<!has_matrix_cores(target, type), FmaAtom<type, columns>,
                If<target.vendor == Vendor::amd, MfmaWmmaAtom<type, columns>, MmaSyncAtom<type, columns>>>;

/// The least that covers half of an atom's k.
template <class Mma>
constexpr auto half_of() {
  if constexpr (requires { typename Mma::Half; }) {
    return typename Mma::Half{};
  } else {
    return Mma{};
  }
}

/// Calls `visit(row, column, values)` for each run of a lane's sums.
template <class Mma>
CONVOLT_INLINE void for_each_run(const typename Mma::C& sums, int lane, auto&& visit) {
  CONVOLT_UNROLL
  for (int first = 0; first < Mma::sums; first += Mma::run) {
    Vector<float, Mma::run> values;
    CONVOLT_UNROLL
    for (int index = 0; index < Mma::run; ++index) values[index] = sums[first + index];
    visit(Mma::row(lane, first), Mma::column(lane, first), values);
  }
}

CONVOLT_INLINE int lane_index() { return static_cast<int>(static_cast<u32>(thread_index()) % wave_size); }
CONVOLT_INLINE int wave_index() { return wave_uniform(static_cast<int>(static_cast<u32>(thread_index()) / wave_size)); }

}  // namespace convolt::tile
