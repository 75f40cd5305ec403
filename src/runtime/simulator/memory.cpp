// Models of loads, stores and asynchronous copies, with their checks.
#include <fmt/format.h>

#include <cstring>

#include "runtime/simulator/machine.hpp"
#include "runtime/simulator/profile.hpp"

namespace convolt::sim {
namespace {

constexpr std::ptrdiff_t shared_window = 256 << 10;  // an address this near shared memory was meant for it

std::ptrdiff_t offset_in(std::span<const u8> memory, const void* address) {
  return reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(memory.data());
}

bool holds(std::span<const u8> memory, const void* address, int bytes) {
  const std::ptrdiff_t offset = offset_in(memory, address);
  return offset >= 0 && offset <= std::ssize(memory) - bytes;
}

bool meant_for_shared(const void* address) {
  const std::ptrdiff_t offset = offset_in(this_block().shared, address);
  return offset >= 0 && offset < shared_window;
}

void check_alignment(const void* address, int bytes, int alignment, const char* memory) {
  const auto excess = reinterpret_cast<std::uintptr_t>(address) & (alignment - 1);
  if (excess == 0) return;
  fault(fmt::format("misaligned access to {} bytes of {} memory, {} past a multiple of {}", bytes, memory, excess,
                    alignment));
}

void check_any(const void* address, int bytes, int alignment, Access if_shared, Access if_global, const void* site) {
  const bool shared = meant_for_shared(address);
  (shared ? check_shared : check_global)(address, bytes, alignment);
  if (!running.grid->profiled) return;
  for (int done = 0; done < bytes; done += alignment) {
    record(shared ? if_shared : if_global, site, static_cast<const u8*>(address) + done, alignment);
  }
}

}  // namespace

void check_shared(const void* address, int bytes, int alignment) {
  const std::span<const u8> shared = this_block().shared;
  if (!holds(shared, address, bytes)) {
    fault(fmt::format("out of bounds: {} bytes at offset {} of shared memory, which has {}", bytes,
                      offset_in(shared, address), shared.size()));
  }
  check_alignment(address, bytes, alignment, "shared");
}

void check_global(const void* address, int bytes, int alignment) {
  check_alignment(address, bytes, alignment, "global");
  const Grid& grid = *running.grid;
  for (const std::span<const u8> buffer : grid.buffers) {
    if (holds(buffer, address, bytes)) return;
  }
  if (holds(grid.arguments, address, bytes)) return;

  std::span<const u8> nearest = this_block().shared;
  const auto distance = [&](std::span<const u8> memory) {
    return std::max(-offset_in(memory, address), offset_in(memory, address) - std::ssize(memory));
  };
  for (const std::span<const u8> buffer : grid.buffers) {
    if (distance(buffer) < distance(nearest)) nearest = buffer;
  }
  if (grid.has_foreign_buffers && address != nullptr && distance(nearest) >= guard_bytes) return;
  fault(fmt::format("out of bounds: {} bytes at offset {} of {}, which has {}", bytes, offset_in(nearest, address),
                    nearest.data() == this_block().shared.data() ? "shared memory" : "the nearest buffer",
                    nearest.size()));
}

void check_load(const void* address, int bytes, int alignment) {
  check_any(address, bytes, alignment, Access::shared_load, Access::global_load, __builtin_return_address(0));
}
void check_store(const void* address, int bytes, int alignment) {
  check_any(address, bytes, alignment, Access::shared_store, Access::global_store, __builtin_return_address(0));
}

void copy_async(void* shared, const void* global, int bytes, bool valid) {
  check_shared(shared, bytes, bytes);
  if (valid) check_global(global, bytes, bytes);
  if (running.grid->profiled) {
    record(Access::copy_to_shared, __builtin_return_address(0), shared, bytes);
    record(Access::global_load, __builtin_return_address(0), global, valid ? bytes : 0);
  }
  // The copy may land at any time before its wait, so nobody can count on the old contents either.
  std::memset(shared, poison, bytes);
  static constexpr u8 zeros[16]{};
  const void* source = valid ? global : zeros;
  const auto land = [&]<int size>(tile::Constant<size>) {  // two captures fit in a std::function without allocating
    this_thread().copies.add([shared, source] { std::memcpy(shared, source, size); });
  };
  if (bytes == 4) land(tile::Constant<4>{});
  if (bytes == 8) land(tile::Constant<8>{});
  if (bytes == 16) land(tile::Constant<16>{});
}

void wait_copies(int pending) { this_thread().copies.wait(pending); }

}  // namespace convolt::sim

namespace convolt::tile {

u8* shared_memory() { return sim::this_block().shared.data(); }

u32 shared_address(const void* pointer) { return static_cast<u32>(sim::offset_in(sim::this_block().shared, pointer)); }

void commit_copies() { sim::this_thread().copies.commit(); }

}  // namespace convolt::tile
