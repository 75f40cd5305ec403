// The CPU's threads, which are OpenMP's, and the memory that each keeps for itself.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "cpu/kernels.hpp"

namespace convolt::cpu {

/// One thread's way through the tasks: its own run of them in order, and then what is left of the others' runs.
class Tasks {
 public:
  struct alignas(64) Run {
    std::atomic<Index> next = 0;
    Index end = 0;
  };

  Tasks(std::span<Run> runs, std::size_t own) : runs_(runs), own_(own) {}

  std::optional<Index> take();

 private:
  std::span<Run> runs_;
  std::size_t own_;
  std::size_t finished_ = 0;
};

/// What the cost models charge for sharing out more than one task.
constexpr double waking_cycles = 6000;

/// Calls `work` on each thread, with tasks from [0, count). What a thread throws is thrown here.
void share_out(Index count, const std::function<void(Tasks&)>& work);

/// This thread's memory, aligned to a cache line. It is kept between calls, and its contents last until the next.
std::byte* scratch(std::size_t bytes);

}  // namespace convolt::cpu
