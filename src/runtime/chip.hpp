// The sizes and rates of a processor, as far as choosing a kernel needs them.
#pragma once

#include <cstdint>
#include <string>

#include "convolt/vocabulary.hpp"

namespace convolt {

struct Chip {
  std::string name;
  Target target;
  int multiprocessors = 1;  // or the CPU's threads
  int shared_per_multiprocessor = 0;
  int registers_per_multiprocessor = 65536;  // 32-bit
  int threads_per_multiprocessor = 2048;
  std::int64_t cache_bytes = 0;  // the last level
  double clocks_per_microsecond = 0;
  double bytes_per_microsecond = 0;  // what a plain copy reaches, reads plus writes
  double vector_fma_per_clock = 0;   // f32, in one multiprocessor
  double matrix_fma_per_clock = 0;   // 16-bit, in one multiprocessor
  /// The largest offset, in bytes or elements, that a kernel may hold in 32 bits. Tests lower it.
  std::int64_t offset_limit = INT32_MAX;
  /// Matrix units truncate as they add, so one sum of this many products comes out about 0.25% small.
  std::int64_t longest_chain = 1 << 20;

  /// Blocks of this size that one multiprocessor holds at once; 0 if not even one fits.
  int resident_blocks(int threads, int shared_bytes, int registers_per_thread) const;
  double flops_per_microsecond(DataType type) const;
};

/// A typical chip for a target, from published figures: for planning with no such device at hand.
Chip typical_chip(Target target);

}  // namespace convolt
