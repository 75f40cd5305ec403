// Instructions that only NVIDIA has, declared alone: on other targets, a kernel's discarded branches still name them.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

template <int count, bool transposed>
Vector<u32, count> ldmatrix(const void* row);

void barrier_init(void* barrier, int arrivals);
void barrier_arrive(void* barrier);
void barrier_arrive_expecting(void* barrier, int bytes);
void barrier_wait(void* barrier, int parity);
void fence_async_proxy();
inline void prefetch_map(const TensorMap& /*map*/) {}
void tma_load(void* shared, const TensorMap& map, const Vector<int, 5>& at, void* barrier);
void tma_store(const TensorMap& map, const Vector<int, 5>& at, const void* shared);
void commit_tma_stores();
template <int pending>
void wait_tma_stores();

}  // namespace convolt::tile
