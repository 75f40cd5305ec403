// The OpenMP functions that are used. <omp.h> belongs to one compiler, and other tools cannot find or parse it.
#pragma once

extern "C" {
int omp_get_max_threads() noexcept;
int omp_get_thread_num() noexcept;
void omp_set_num_threads(int threads) noexcept;
}
