// The simulator's side of tile/isa/hopper.cuh.
#pragma once

#include "runtime/simulator/isa.cuh"

namespace convolt::sim {

void stmatrix(void* row, const tile::u32* registers, bool transposed);

struct WgmmaOperands {
  DataType type;
  tile::Major majors[2];
  tile::u64 descriptors[2];
  int columns;
  bool accumulate;
  float* sums;
};
void wgmma(WgmmaOperands operands);
void wgmma_wait(int pending);

}  // namespace convolt::sim

namespace convolt::tile {

template <bool more, int count>
void set_registers() {}
void sync_warpgroup(int barrier);
void barrier_arrive_if(bool wanted, void* barrier);
void tma_load_im2col(void* shared, const TensorMap& map, int rank, const Vector<int, 5>& at, const Vector<int, 3>& tap,
                     void* barrier);

template <bool transposed>
void stmatrix(void* row, const Vector<u32, 4>& registers) {
  sim::stmatrix(row, registers.values, transposed);
}

inline void wgmma_fence() {}
void wgmma_commit();
template <int pending>
void wgmma_wait() {
  sim::wgmma_wait(pending);
}
template <int count>
void settle(Vector<float, count>& /*sums*/) {}

template <DataType type, Major a_major, Major b_major, int count>
void wgmma(Vector<float, count>& sums, u64 a, u64 b, bool accumulate) {
  sim::wgmma({type, {a_major, b_major}, {a, b}, 2 * count, accumulate, sums.values});
}

}  // namespace convolt::tile
