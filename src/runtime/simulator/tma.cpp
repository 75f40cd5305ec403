// Models of the copy engine's tiled mode and of the barriers that count its bytes.
#include "runtime/simulator/tma.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace convolt::sim {
namespace {

constexpr int most_barrier_count = (1 << 20) - 1;  // of arrivals or of bytes

CopyBarrier& barrier_at(const void* address) {
  const auto found = this_block().copy_barriers.find(tile::shared_address(address));
  if (found == this_block().copy_barriers.end()) fault("it uses a barrier before barrier_init");
  return found->second;
}

void complete_if_due(CopyBarrier& barrier) {
  ++barrier.changes;
  if (barrier.pending > 0 || barrier.bytes != 0) return;
  ++barrier.phase;
  barrier.pending = barrier.arrivals;
}

/// Lets copies land while they are all that the current phase lacks.
void land_copies(CopyBarrier& barrier) {
  while (barrier.pending == 0 && !barrier.copies.empty()) {
    const auto& [bytes, land] = barrier.copies.front();
    land();
    barrier.bytes -= bytes;
    if (barrier.bytes < 0) fault(fmt::format("a barrier gets {} bytes more than it expects", -barrier.bytes));
    barrier.copies.pop_front();
    complete_if_due(barrier);
  }
}

std::vector<Row> tiled_rows(const TensorMapSpec& spec, const tile::Vector<int, 5>& at) {
  if (spec.im2col || spec.rank != 5) fault("a tiled copy needs a tiled map of rank 5");
  std::vector<Row> rows{{at[0], at[1], at[2], at[3], at[4]}};
  for (int axis = 1; axis < spec.rank; ++axis) {
    const std::size_t inner = rows.size();
    for (int step = spec.steps[axis]; step < spec.box[axis]; step += spec.steps[axis]) {
      for (std::size_t index = 0; index < inner; ++index) {
        rows.push_back(rows[index]);
        rows.back()[axis] += step;
      }
    }
  }
  return rows;
}

/// Calls `move(shared, global, bytes)` for each 16-byte piece of the rows; `bytes` of it lie inside the tensor.
void for_each_piece(const void* shared, MappedTensor tensor, const std::vector<Row>& rows, auto&& move) {
  const TensorMapSpec& spec = *tensor.spec;
  const int size = size_of(spec.dtype);
  u32 address = tile::shared_address(shared);
  for (const Row& row : rows) {
    if (row[0] * size % 16 != 0)
      fault(fmt::format("a box begins at element {} of a row: not a multiple of 16 bytes", row[0]));
    bool inside = true;
    std::int64_t offset = 0;
    for (int axis = 1; axis < spec.rank; ++axis) {
      inside = inside && row[axis] >= 0 && row[axis] < spec.sizes[axis];
      offset += row[axis] * spec.strides[axis];
    }
    for (std::int64_t byte = row[0] * size; byte < (row[0] + spec.box[0]) * size; byte += 16, address += 16) {
      const auto bytes =
          static_cast<int>(inside && byte >= 0 ? std::clamp<std::int64_t>(spec.sizes[0] * size - byte, 0, 16) : 0);
      u8* piece = tile::shared_memory() + swizzled(address, spec.swizzle);
      u8* global = bytes > 0 ? tensor.base + offset + byte : nullptr;
      check_shared(piece, 16, 16);
      if (bytes > 0) check_global(global, bytes, 16);
      move(piece, global, bytes);
    }
  }
}

}  // namespace

MappedTensor decode(const tile::TensorMap& map) {
  const std::ptrdiff_t at = map.opaque - running.grid->arguments.data();
  if (!std::ranges::contains(running.grid->launch.maps, at, &Launch::Map::at)) {
    fault("a tensor map must be bound, and must stay in the kernel's arguments");
  }
  MappedTensor tensor{};
  std::memcpy(&tensor, map.opaque, sizeof tensor);
  return tensor;
}

void load_rows(void* shared, MappedTensor tensor, std::vector<Row> rows, void* barrier) {
  const int bytes = static_cast<int>(rows.size()) * tensor.spec->box[0] * size_of(tensor.spec->dtype);
  check_shared(shared, bytes, 128);
  for_each_piece(shared, tensor, rows, [](u8* piece, const u8*, int) { std::memset(piece, poison, 16); });
  CopyBarrier& counter = barrier_at(barrier);
  ++counter.changes;
  counter.copies.emplace_back(bytes, [shared, tensor, rows = std::move(rows)] {
    for_each_piece(shared, tensor, rows, [&](u8* piece, const u8* global, int inside) {
      u32 words[4]{};
      if (inside > 0) std::memcpy(words, global, inside);
      if (tensor.spec->dtype == DataType::tf32) std::ranges::transform(words, words, tile::round_to_tf32);
      std::memcpy(piece, words, sizeof words);
    });
  });
}

void wait_tma_stores(int pending) { this_thread().tma_stores.wait(pending); }

}  // namespace convolt::sim

namespace convolt::tile {

void barrier_init(void* barrier, int arrivals) {
  if (!sim::this_target().has_tma()) sim::fault("this target has no copy engine");
  if (arrivals < 1 || arrivals > sim::most_barrier_count)
    sim::fault(fmt::format("a barrier for {} arrivals", arrivals));
  sim::check_shared(barrier, 8, 8);
  sim::this_block().copy_barriers[shared_address(barrier)] = {.arrivals = arrivals, .pending = arrivals};
}

void barrier_arrive_expecting(void* barrier, int bytes) {
  if (bytes < 0 || bytes > sim::most_barrier_count) sim::fault(fmt::format("a barrier expects {} bytes", bytes));
  sim::CopyBarrier& state = sim::barrier_at(barrier);
  sim::land_copies(state);
  if (state.pending == 0) sim::fault("a barrier gets more arrivals in one phase than it was made for");
  state.bytes += bytes;
  --state.pending;
  sim::complete_if_due(state);
}

void barrier_arrive(void* barrier) { barrier_arrive_expecting(barrier, 0); }

void barrier_wait(void* barrier, int parity) {
  if (parity != 0 && parity != 1) sim::fault(fmt::format("a barrier's parity is {}", parity));
  sim::CopyBarrier& state = sim::barrier_at(barrier);
  const auto open = [&] { return static_cast<int>(state.phase % 2) == parity; };
  while (open()) {
    sim::land_copies(state);
    if (open())
      sim::sleep_on(state.changes, state.pending > 0 ? "barrier_wait, for arrivals" : "barrier_wait, for bytes");
  }
}

void tma_load(void* shared, const TensorMap& map, const Vector<int, 5>& at, void* barrier) {
  const sim::MappedTensor tensor = sim::decode(map);
  load_rows(shared, tensor, sim::tiled_rows(*tensor.spec, at), barrier);
}

void tma_store(const TensorMap& map, const Vector<int, 5>& at, const void* shared) {
  if (std::ranges::min(at.values) < 0) sim::fault("a TMA store may not begin at a negative coordinate");
  sim::check_shared(shared, 16, 128);
  const sim::MappedTensor tensor = sim::decode(map);
  if (tensor.spec->sizes[0] * size_of(tensor.spec->dtype) % 16 != 0) {
    sim::fault("a TMA store writes whole pieces of 16 bytes, so it would overrun the end of these rows");
  }
  sim::this_thread().tma_stores.add([shared, tensor, rows = sim::tiled_rows(*tensor.spec, at)] {
    sim::for_each_piece(shared, tensor, rows, [](const u8* piece, u8* global, int inside) {
      if (inside > 0) std::memcpy(global, piece, inside);
    });
  });
}

void commit_tma_stores() { sim::this_thread().tma_stores.commit(); }

}  // namespace convolt::tile
