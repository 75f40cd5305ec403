// Shares tasks out among OpenMP's threads, so that a program that uses OpenMP itself keeps one pool.
#include "cpu/threads.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "convolt/error.hpp"
#include "cpu/openmp.hpp"

namespace convolt::cpu {
namespace {

// A forked child inherits OpenMP's record of its threads but not the threads, and would wait for them for ever.
bool forked = false;
[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

std::optional<Index> Tasks::take() {
  for (; finished_ < runs_.size(); ++finished_) {
    Run& run = runs_[(own_ + finished_) % runs_.size()];
    if (run.next.load(std::memory_order_relaxed) >= run.end) continue;
    if (const Index task = run.next.fetch_add(1, std::memory_order_relaxed); task < run.end) return task;
  }
  return std::nullopt;
}

void share_out(Index count, const std::function<void(Tasks&)>& work) {
  const Index threads = forked ? 1 : std::min<Index>(count, omp_get_max_threads());
  if (threads <= 1) {
    Tasks::Run all{.end = count};
    Tasks tasks({&all, 1}, 0);
    return work(tasks);
  }
  std::vector<Tasks::Run> runs(threads);
  for (Index thread = 0; thread < threads; ++thread) {
    runs[thread].next = count * thread / threads;
    runs[thread].end = count * (thread + 1) / threads;
  }
  std::exception_ptr failure;
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel default(none) shared(runs, work, failure)
  {
    try {
      Tasks tasks(runs, omp_get_thread_num());
      if (omp_get_thread_num() < std::ssize(runs)) work(tasks);
    } catch (...) {
#pragma omp critical(convolt_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

std::byte* scratch(std::size_t bytes) {
  thread_local std::unique_ptr<void, decltype(&std::free)> memory(nullptr, std::free);
  thread_local std::size_t capacity = 0;
  if (bytes > capacity) {
    // In one huge page, a block spreads evenly over the sets of a physically indexed cache.
    constexpr Index huge_page = 2 << 20;
    const auto size = static_cast<std::size_t>(round_up(static_cast<Index>(bytes), huge_page));
    void* larger = std::aligned_alloc(huge_page, size);
    if (larger == nullptr) throw OutOfMemory("cpu: cannot allocate " + std::to_string(size) + " bytes for a thread");
    madvise(larger, size, MADV_HUGEPAGE);
    memory.reset(larger);
    capacity = size;
  }
  return static_cast<std::byte*>(memory.get());
}

}  // namespace convolt::cpu
