// Runs the threads of a launch as fibers, a cluster of blocks at a time.
#include "runtime/simulator/machine.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <mutex>
#include <random>

#include "convolt/device.hpp"
#include "convolt/error.hpp"
#include "runtime/simulator/profile.hpp"

namespace convolt::sim {
namespace {

using Context = boost::context::fiber;
using boost::context::stack_context;

/// Keeps stacks for reuse, since mapping one costs more than most threads' whole run.
struct StackPool {
  static inline std::vector<stack_context> spare;

  static stack_context allocate() {
    if (spare.empty()) return map();
    const stack_context stack = spare.back();
    spare.pop_back();
    return stack;
  }
  static void deallocate(const stack_context& stack) { spare.push_back(stack); }

  static stack_context map() {
    constexpr std::size_t bytes = 320 << 10;
    void* bottom = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bottom == MAP_FAILED) throw OutOfMemory("the simulator cannot allocate a thread's stack");
    mprotect(bottom, 64 << 10, PROT_NONE);
    // Tops that all lay at one offset in a page would compete for the same few sets of the processor's cache.
    static std::size_t made = 0;
    stack_context stack;
    stack.size = bytes - made++ % 16 * 256;
    stack.sp = static_cast<char*>(bottom) + stack.size;
    return stack;
  }
};

struct Fiber {
  Thread* thread = nullptr;
  Context context;
  const unsigned* watched = nullptr;
  unsigned seen = 0;
  const char* waits_in = nullptr;

  bool runnable() const { return !thread->exited && (watched == nullptr || *watched != seen); }
};

Fiber* running_fiber = nullptr;
Context* scheduler = nullptr;

std::vector<Meeting> meetings(int threads, int size) {
  std::vector<Meeting> all;
  for (int first = 0; first < threads; first += size) all.push_back({.expected = std::min(size, threads - first)});
  return all;
}

class Cluster {
 public:
  Cluster(const Grid& grid, int first_block) : grid_(grid), blocks_(grid.launch.cluster), random_(first_block + 1) {
    const int threads = grid.launch.kernel.threads;
    const int lanes = grid.target.wave_size();
    everyone_.expected = grid.launch.cluster * threads;
    fibers_.reserve(everyone_.expected);
    for (std::size_t rank = 0; rank < blocks_.size(); ++rank) {
      Block& block = blocks_[rank];
      block = {.index = first_block + static_cast<int>(rank),
               .shared = std::span(shared_memories.at(rank).bytes).first(grid.launch.shared_bytes),
               .threads = std::vector<Thread>(threads),
               .everyone = {.expected = threads},
               .waves = meetings(threads, lanes),
               .warpgroups = meetings(threads, warpgroup_size)};
      std::ranges::fill(block.shared, poison);
      for (int index = 0; index < threads; ++index) {
        block.threads[index] = {.block = &block, .index = index};
        fibers_.push_back({.thread = &block.threads[index], .context = start()});
        if (index % lanes == 0) waves_.emplace_back(&fibers_.back(), std::min(lanes, threads - index));
      }
    }
  }

  void run() {
    running = {.grid = &grid_, .cluster = blocks_, .whole_cluster = &everyone_};
    scheduler = &scheduler_;
    for (bool progress = true; progress;) {
      progress = false;
      std::shuffle(waves_.begin(), waves_.end(), random_);
      for (const std::span<Fiber> wave : waves_) {
        while (sweep(wave)) progress = true;
      }
    }
    check_finished();
    if (grid_.profiled) tally_blocks();
  }

 private:
  struct alignas(1024) SharedMemory {
    u8 bytes[256 << 10];
  };
  static inline std::array<SharedMemory, 8> shared_memories;

  Context start() {
    return {std::allocator_arg, StackPool{}, [this](Context&& caller) {
              scheduler_ = std::move(caller);
              try {
                grid_.entry(grid_.arguments.data());
                exit_thread();
              } catch (const std::exception&) {
                error_ = std::current_exception();
              }
              return std::move(scheduler_);
            }};
  }

  void exit_thread() {
    Thread& thread = this_thread();
    if (!thread.tma_stores.empty()) fault("the thread exits while its TMA stores may still be reading shared memory");
    if (!thread.products.empty()) fault("the thread exits with matrix instructions in flight");
    thread.exited = true;
    everyone_.leave();
    thread.block->everyone.leave();
    thread.block->waves[thread.index / grid_.target.wave_size()].leave();
    thread.block->warpgroups[thread.index / warpgroup_size].leave();
  }

  /// Gives a turn to each lane that can use one.
  bool sweep(std::span<Fiber> wave) {
    const bool backwards = random_() % 2 == 0;
    bool any = false;
    for (std::size_t turn = 0; turn < wave.size(); ++turn) {
      Fiber& fiber = wave[backwards ? wave.size() - 1 - turn : turn];
      if (!fiber.runnable()) continue;
      running_fiber = &fiber;
      running.thread = fiber.thread;
      fiber.context = std::move(fiber.context).resume();
      if (error_) std::rethrow_exception(error_);
      any = true;
    }
    return any;
  }

  void check_finished() const {
    std::string stuck;
    std::string_view previous;
    for (const Fiber& fiber : fibers_) {
      const std::string_view state = fiber.thread->exited ? "" : fiber.waits_in;
      if (state != previous && !state.empty()) {
        stuck += fmt::format("; from thread {}, in {}", fiber.thread->index, state);
        running.thread = fiber.thread;
      }
      previous = state;
    }
    if (!stuck.empty()) fault("deadlock: threads wait for ever" + stuck);
    for (const Block& block : blocks_) {
      for (const auto& [address, barrier] : block.copy_barriers) {
        if (!barrier.copies.empty())
          fault(fmt::format("the block exits with TMA loads in flight to barrier {}", address));
      }
    }
  }

  const Grid& grid_;
  std::vector<Block> blocks_;
  Meeting everyone_;
  std::mt19937 random_;
  std::exception_ptr error_;
  Context scheduler_;
  std::vector<Fiber> fibers_;
  std::vector<std::span<Fiber>> waves_;
};

}  // namespace

void run(const Grid& grid) {
  static std::mutex machine;
  const std::scoped_lock lock(machine);
  // Odd clusters go first, so that writing into a neighbour's results shows whichever side the neighbour is on.
  const std::int64_t size = grid.launch.cluster;
  for (const std::int64_t first : {size, std::int64_t{0}}) {
    for (std::int64_t block = first; block < grid.launch.blocks; block += 2 * size) {
      Cluster(grid, static_cast<int>(block)).run();
    }
  }
  if (grid.profiled)
    fmt::print(stderr, "{}, {} blocks:\n{}", grid.launch.kernel.name, grid.launch.blocks, take_report());
}

void fault(const std::string& what) {
  throw DeviceError(fmt::format("{} on sim:{}, block {}, thread {}: {}", running.grid->launch.kernel.name,
                                to_string(this_target()), this_block().index, this_thread().index, what));
}

void sleep_on(const unsigned& counter, const char* instruction) {
  running_fiber->watched = &counter;
  running_fiber->seen = counter;
  running_fiber->waits_in = instruction;
  Context resumer = std::move(*scheduler).resume();
  *scheduler = std::move(resumer);
}

void Deferred::wait(int pending) {
  const std::ptrdiff_t groups = std::ssize(group_ends_) - pending;
  if (groups <= 0) return;
  const std::size_t count = group_ends_[groups - 1];
  for (std::size_t index = 0; index < count; ++index) operations_[index]();
  operations_.erase(operations_.begin(), operations_.begin() + static_cast<std::ptrdiff_t>(count));
  group_ends_.erase(group_ends_.begin(), group_ends_.begin() + groups);
  for (std::size_t& end : group_ends_) end -= count;
}

bool Meeting::meet(const char* name) {
  if (instruction != nullptr && instruction != name && std::string_view(instruction) != name) {
    fault(fmt::format("it reaches {} while others wait in {}", name, instruction));
  }
  instruction = name;
  ++arrived;
  for (const unsigned mine = round; round == mine; sleep_on(changes, name)) {
    if (arrived < expected) continue;
    *this = {.expected = expected, .round = round + 1, .changes = changes + 1};
    return true;
  }
  return false;
}

void Meeting::arrive() {
  if (++arrived >= expected) *this = {.expected = expected, .round = round + 1, .changes = changes + 1};
}

void Meeting::leave() {
  if (--expected == arrived) ++changes;
}

std::span<Thread> gather(Scope scope, const char* instruction, void* operands) {
  Thread& thread = this_thread();
  Block& block = *thread.block;
  thread.operands = operands;
  ++thread.meetings;
  const std::span<Thread> all = block.threads;
  if (scope == Scope::block) return block.everyone.meet(instruction) ? all : std::span<Thread>();

  const std::size_t size = scope == Scope::wave ? this_target().wave_size() : warpgroup_size;
  const std::size_t group = static_cast<std::size_t>(thread.index) >> std::countr_zero(size);
  if (!(scope == Scope::wave ? block.waves : block.warpgroups)[group].meet(instruction)) return {};
  return all.subspan(group * size, std::min(size, all.size() - group * size));
}

}  // namespace convolt::sim
