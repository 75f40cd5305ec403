// The simulated machine, as the models of instructions see it: threads, how they meet, and work that happens late.
//
// One thread runs at a time, until it has to wait. A wave goes as far as it can before another gets a turn, and the
// order of waves and lanes keeps changing, so a missing barrier gives wrong results.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/simulator/isa.cuh"

namespace convolt::sim {

using tile::u16;
using tile::u32;
using tile::u8;

constexpr u8 poison = 0xff;        // a NaN in every type
constexpr int guard_bytes = 4096;  // unused, on each side of an allocation

/// Asynchronous operations in committed groups. Each happens as late as it may: at the wait that covers it.
class Deferred {
 public:
  void add(std::function<void()> operation) { operations_.push_back(std::move(operation)); }
  void commit() { group_ends_.push_back(operations_.size()); }
  /// Carries out all but the newest `pending` groups.
  void wait(int pending);
  bool empty() const { return operations_.empty(); }

 private:
  std::vector<std::function<void()>> operations_;
  std::vector<std::size_t> group_ends_;
};

/// Where a set of threads wait for one another.
struct Meeting {
  int expected = 0;
  int arrived = 0;
  const char* instruction = nullptr;
  unsigned round = 0;
  unsigned changes = 0;  // what sleepers watch

  /// Counts this thread and waits for the rest. Returns true in one thread, before any of the others goes on.
  bool meet(const char* name);
  /// Counts this thread without waiting.
  void arrive();
  /// Stops expecting a thread that has exited.
  void leave();
};

/// An mbarrier.
struct CopyBarrier {
  int arrivals = 0;
  int pending = 0;
  int bytes = 0;  // expected, less those that have landed
  unsigned phase = 0;
  unsigned changes = 0;
  std::deque<std::pair<int, std::function<void()>>> copies;  // in flight, with their sizes
};

struct Block;

struct Thread {
  Block* block = nullptr;
  int index = 0;
  bool exited = false;
  unsigned meetings = 0;
  void* operands = nullptr;  // of the collective that it is in
  Deferred copies;
  Deferred tma_stores;
  Deferred products;  // asynchronous matrix instructions
};

constexpr int warpgroup_size = 128;

struct Block {
  int index = 0;
  std::span<u8> shared;
  std::vector<Thread> threads;
  Meeting everyone;
  std::vector<Meeting> waves;
  std::vector<Meeting> warpgroups;
  std::map<int, Meeting> named_barriers;
  std::map<u32, CopyBarrier> copy_barriers;  // by shared address
};

/// One launch, with its addresses filled in.
struct Grid {
  const Launch& launch;
  Target target;
  void (*entry)(const void* arguments);
  std::span<const u8> arguments;
  std::vector<std::span<const u8>> buffers;  // the simulator's own allocations, among the launch's operands
  bool has_foreign_buffers = false;          // then an address far from all of `buffers` goes unchecked
  bool profiled = false;
};

/// Runs all blocks. Throws DeviceError at the first fault. Launches take turns: there is one machine.
void run(const Grid& grid);

struct Running {
  const Grid* grid = nullptr;
  std::span<Block> cluster;
  Meeting* whole_cluster = nullptr;
  Thread* thread = nullptr;
};
inline Running running;

inline Thread& this_thread() { return *running.thread; }
inline Block& this_block() { return *running.thread->block; }
inline Target this_target() { return running.grid->target; }

/// Ends the launch with an error that says where it was.
[[noreturn]] void fault(const std::string& what);

/// Lets other threads run until `counter` has changed. `instruction` names the wait if that never happens.
void sleep_on(const unsigned& counter, const char* instruction);

/// These fault unless all the bytes are in that kind of memory, and aligned.
void check_shared(const void* address, int bytes, int alignment);
void check_global(const void* address, int bytes, int alignment);

/// Runs `act(place)`, which must not wait, as if in another block of the cluster. `place` turns a pointer to this
/// block's shared memory into the same place in that block's.
void in_block(int rank, auto&& act) {
  if (rank < 0 || rank >= std::ssize(running.cluster)) fault("the cluster has no block " + std::to_string(rank));
  Thread& self = this_thread();
  running.thread = &running.cluster[rank].threads[self.index];
  act([&](const void* own) {
    return tile::shared_memory() + (static_cast<const u8*>(own) - self.block->shared.data());
  });
  running.thread = &self;
}

enum class Scope { wave, warpgroup, block };

/// Waits for the other live threads of the scope. One of them is given all the scope's threads, the rest none.
std::span<Thread> gather(Scope scope, const char* instruction, void* operands);

/// An instruction that a whole wave or warpgroup executes as one. `model(lane)` runs once, when all have arrived;
/// `lane(l)` is the `mine` of lane l, which it may alter.
template <class Operands>
void collective(Scope scope, const char* instruction, Operands& mine, auto&& model) {
  const std::span<Thread> threads = gather(scope, instruction, &mine);
  if (threads.empty()) return;
  model([&](int lane) -> Operands& {
    if (lane >= std::ssize(threads) || threads[lane].exited)
      fault(instruction + std::string(" needs a lane that is gone"));
    return *static_cast<Operands*>(threads[lane].operands);
  });
}

/// Element `index` of a run of registers or memory, as the matrix units read it: tf32 is truncated.
inline float matrix_element(DataType type, const void* elements, int index) {
  u32 bits = 0;
  __builtin_memcpy(&bits, static_cast<const u8*>(elements) + index * size_of(type), size_of(type) == 2 ? 2 : 4);
  if (type == DataType::f16) return tile::widen_f16(static_cast<u16>(bits));
  return std::bit_cast<float>(type == DataType::bf16 ? bits << 16 : type == DataType::tf32 ? bits & ~0x1fffU : bits);
}

}  // namespace convolt::sim
