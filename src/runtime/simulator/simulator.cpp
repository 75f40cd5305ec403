// The simulator as a device: its memory, and programs bound to it.
#include "runtime/simulator/simulator.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "convolt/error.hpp"
#include "runtime/log.hpp"
#include "runtime/simulator/host_compiler.hpp"
#include "runtime/simulator/tma.hpp"

namespace convolt::sim {
namespace {

/// The live allocations of all simulated devices.
class Allocations {
 public:
  std::shared_ptr<void> allocate(std::size_t bytes) {
    constexpr std::size_t most_poisoned = 16 << 20;  // the pages of a huge, sparsely used buffer stay unmapped
    void* block = nullptr;
    if (bytes > PTRDIFF_MAX || posix_memalign(&block, 256, bytes + std::size_t{2} * guard_bytes) != 0) {
      throw OutOfMemory(fmt::format("the simulator cannot allocate {} bytes", bytes));
    }
    u8* memory = static_cast<u8*>(block) + guard_bytes;
    std::memset(memory, poison, std::min(bytes, most_poisoned));
    const std::scoped_lock lock(mutex_);
    sizes_[memory] = bytes;
    return {memory, [this, block](const u8* freed) {
              const std::scoped_lock freeing(mutex_);
              sizes_.erase(freed);
              std::free(block);
            }};
  }

  /// The allocation that an address lies in or just past; empty if there is none.
  std::span<const u8> around(const void* address) {
    const std::scoped_lock lock(mutex_);
    const auto found = sizes_.lower_bound(static_cast<const u8*>(address));
    if (found == sizes_.end() || address > found->first + found->second) return {};
    return {found->first, found->second};
  }

 private:
  std::mutex mutex_;
  std::map<const u8*, std::size_t, std::greater<>> sizes_;
};

Allocations& allocations() {
  static Allocations& all = *new Allocations;  // outlives buffers in static storage
  return all;
}

class SimulatedProgram final : public Executable {
 public:
  SimulatedProgram(Target target, LoadedLaunches launches) : target_(target), launches_(std::move(launches)) {}

  void run(const Bindings& bindings, Stream /*stream*/) const override {
    for (const auto& [launch, entry] : launches_) {
      alignas(128) u8 arguments[max_argument_bytes];
      write_arguments(launch, bindings, arguments);
      Grid grid{.launch = launch,
                .target = target_,
                .entry = reinterpret_cast<decltype(Grid::entry)>(entry),
                .arguments = {arguments, launch.arguments.size()},
                .profiled = switched_on("CONVOLT_SIM_PROFILE")};
      const auto admit = [&](Address address) {
        const void* base = bindings[{.operand = address.operand}];
        if (const auto buffer = allocations().around(base); !buffer.empty()) {
          grid.buffers.push_back(buffer);
        } else if (base != nullptr) {
          grid.has_foreign_buffers = true;
        }
      };
      for (const Launch::Pointer& pointer : launch.pointers) admit(pointer.address);
      for (const Launch::Map& map : launch.maps) {
        admit(map.address);
        const MappedTensor tensor{static_cast<u8*>(bindings[map.address]), &map.spec};
        check_map_address(launch, tensor.base);
        std::memcpy(arguments + map.at, &tensor, sizeof tensor);
      }
      sim::run(grid);
    }
  }

 private:
  Target target_;
  LoadedLaunches launches_;
};

/// A slice of the real chip, so small that a persistent kernel's loop goes round even on a small problem.
Chip small_chip(Target target) {
  constexpr int multiprocessors = 4;
  Chip chip = typical_chip(target);
  chip.name = "simulated " + chip.name;
  chip.bytes_per_microsecond = chip.bytes_per_microsecond * multiprocessors / chip.multiprocessors;
  chip.cache_bytes = chip.cache_bytes * multiprocessors / chip.multiprocessors;
  chip.multiprocessors = multiprocessors;
  return chip;
}

class Simulator final : public Backend {
 public:
  explicit Simulator(Target target) : chip_(small_chip(target)), kernels_([=] { return make_host_compiler(target); }) {}

  Chip& chip() { return chip_; }
  const Chip& chip() const override { return chip_; }

  std::shared_ptr<void> allocate(std::size_t bytes) override { return allocations().allocate(bytes); }
  void copy(void* destination, const void* source, std::size_t bytes) override {
    std::memmove(destination, source, bytes);
  }
  void fill(void* destination, unsigned char byte, std::size_t bytes) override {
    std::memset(destination, byte, bytes);
  }
  void synchronize(Stream /*stream*/) override {}

  void prepare(std::span<const Kernel> kernels) override { kernels_.prepare(kernels); }

  std::unique_ptr<Executable> load(Program program) override {
    return std::make_unique<SimulatedProgram>(chip_.target,
                                              kernels_.load(std::move(program), chip_.target, load_host_binary));
  }

  /// The simulation's own time, which says nothing of the real chip's. One run stands for every sample.
  std::vector<double> time(const std::function<void(Stream)>& enqueue, int samples) override {
    const auto start = std::chrono::steady_clock::now();
    enqueue({});
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    std::vector<double> times(samples, elapsed.count());
    return times;
  }

 private:
  Chip chip_;
  LoadedKernels kernels_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Target target) {
  if (!target.is_gpu())
    throw InvalidArgument("the simulator's architecture is cpu, but must be a GPU's, such as sm_80");
  return std::make_unique<Simulator>(target);
}

Chip& chip(Target target) {
  return dynamic_cast<Simulator&>(backend({.kind = DeviceKind::sim, .simulated = target})).chip();
}

}  // namespace convolt::sim
