// Estimates a window kernel's time from the work of one tile, the blocks that share a multiprocessor, and the bytes
// that must come from memory. The constants are fitted to measurements on an H200.
#include "families/window/cost.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {
namespace {

using tile::ceil_div;
using tile::Transfer;

constexpr double launch_microseconds = 1.65;
constexpr double sum_microseconds = 1.57;
constexpr double sum_traffic = 3.05;  // bytes of memory's rate, to each byte of partial sums

// A multiprocessor's rates.
constexpr double instructions_per_clock = 2.5;
constexpr double cache_bytes_per_clock = 153;
constexpr double uneven_weight = 0.8;
constexpr double shared_weight = 1;
constexpr double matrix_efficiency = 0.609;

// Bytes that each contiguous run costs beyond its own, and more if its ends split 32-byte sectors.
constexpr double cache_run_bytes = 17.6;
constexpr double cache_split_bytes = 53.5;
constexpr double read_run_bytes = 4.57;
constexpr double read_split_bytes = 16.8;
constexpr double written_run_bytes = 4.66;
constexpr double written_split_bytes = 364;

// Shares of a plain copy's time.
constexpr double read_weight = 0.841;
constexpr double write_weight = 1.28;
constexpr double halo_weight = 0.015;
constexpr double caches_to_forgive = 3.31;  // tensors this many times the cache's size feel half of their runs' cost

// Instructions and clocks of shared memory, for each wave's turn at a copy.
constexpr double tile_instructions = 52.5;
constexpr double access_instructions = 15;
constexpr double strand_instructions = 7.56;
constexpr double access_clocks = 0.47;
constexpr double line_clocks = 1.13;
constexpr double fold_instructions = 1.04;
constexpr double fold_clocks = 1.45;
constexpr double matrix_transpose_instructions = 10.8;
constexpr double element_transpose_instructions = 14.5;
constexpr double transpose_clocks = 10.8;

// The copy engine's clocks.
constexpr double engine_run_clocks = 1.82;
constexpr double engine_byte_clocks = 0.0397;
constexpr double engine_store_weight = 0.533;
constexpr double engine_padding_weight = 3.24;  // of bytes fetched for padding that is not clipped

// Clocks that a block waits.
constexpr double start_clocks = 1300;
constexpr double start_cache_weight = 3;
constexpr double filter_step_clocks = 175;
constexpr double gradient_step_clocks = 14;
constexpr double barrier_clocks = 547;
constexpr double chain_clocks = 22.2;
constexpr double walk_clocks = 166;
constexpr double round_trip_clocks = 319;
constexpr double instruction_clocks = 2.92;
constexpr double copy_instruction_clocks = 1.02;
constexpr double computing_weight = 0.589;
constexpr double copy_shared_weight = 1;
constexpr double arrival_clocks = 1630;
constexpr double arrival_cache_weight = 0.293;
constexpr double arrival_engine_weight = 0.339;
constexpr double drain_weight = 0.689;  // of the copy engine's time to free a lone output buffer

/// Units that work side by side finish a little later than the slowest would alone.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// Moving one box.
struct CopyWork {
  double instructions = 0;
  double shared_clocks = 0;
  double engine_clocks = 0;
  double cache_bytes = 0;   // between L2 and the multiprocessor
  double round_trips = 0;   // to memory, that the block waits out whatever it prefetches
  double memory_share = 1;  // bytes that memory is kept busy for, to each byte of the tensor

  void add(const CopyWork& other, double times) {
    instructions += times * other.instructions;
    shared_clocks += times * other.shared_clocks;
    engine_clocks += times * other.engine_clocks;
    cache_bytes += times * other.cache_bytes;
    round_trips += times * other.round_trips;
  }
};

CopyWork copy_work(const WindowProblem& problem, const WindowProblem::Side& tensor, const tile::BoxShape& box,
                   const tile::BoxShape& arranged, bool written, int threads) {
  const WindowProblem::Side side = box.pixel_columns > 1 ? tensor.flattened() : tensor;
  const double lanes = problem.chip().target.wave_size();
  const double rows = std::min<double>(box.rows, static_cast<double>(side.sizes[1]));
  const double columns = std::min<double>(box.columns, static_cast<double>(side.sizes[2]));
  const std::int64_t all_channels = side.channels;
  const double channels = static_cast<double>(std::min<std::int64_t>(box.channels(), all_channels));
  const double bytes = box.images * rows * columns * channels * box.element();

  // A short contiguous run wastes the ends of its cache lines; one that splits a 32-byte sector costs far more.
  const bool whole = side.planar() ? box.columns >= side.sizes[2] : box.channels() >= all_channels;
  const double first_run = side.planar() ? columns : channels;
  const double run = box.element() * (box.column_step > 1 && side.planar() ? 1
                                                                           : first_run * (!whole          ? 1
                                                                                          : side.planar() ? rows
                                                                                                          : columns));
  const std::int64_t period = side.planar() ? side.sizes[2] | box.columns : all_channels | box.channels();
  const double splits = period * box.element() % 32 == 0 ? 0 : 1;
  CopyWork work{.shared_clocks = box.bytes() / 128.0,
                .cache_bytes = bytes * (1 + (cache_run_bytes + cache_split_bytes * splits) / run),
                .memory_share = 1 + (written ? written_run_bytes + written_split_bytes * splits
                                             : read_run_bytes + read_split_bytes * splits) /
                                        std::max(run, 32.0)};
  if (arranged.folded_taps > 0) {
    const double gathered = arranged.folded_taps * arranged.segment_channels;
    work.instructions += fold_instructions * arranged.pixels() / lanes * (1.5 * gathered + 20);
    work.shared_clocks += fold_clocks * arranged.pixels() / lanes * (gathered + arranged.width() * box.element() / 4);
  } else if (box.planar != arranged.planar) {
    const bool by_matrices = box.element() == 2 && problem.chip().target.vendor == Vendor::nvidia;
    const double vectors = box.runs() * ceil_div(box.run(), box.pack()) * tile::round_up(box.lines(), 4) / lanes;
    work.instructions += vectors * (by_matrices ? matrix_transpose_instructions : element_transpose_instructions);
    work.shared_clocks += vectors * transpose_clocks;
  }

  const double accesses = box.pixels() * (written ? channels : box.width()) / (box.vector * lanes);
  switch (box.transfer) {
    case Transfer::tma:
      work.engine_clocks = box.lines() * box.runs() * (engine_run_clocks + engine_byte_clocks * box.pitch) *
                           (written ? engine_store_weight : 1);
      work.cache_bytes *= whole || box.planar || box.clipped
                              ? 1
                              : 1 + engine_padding_weight * (box.pitch / (box.run() * box.element() * 1.0) - 1);
      break;
    case Transfer::vectors: {
      const double row_lanes = std::clamp(threads * box.vector / (box.columns * box.width()), 1, box.rows);
      const double strand = ceil_div(box.rows, static_cast<int>(row_lanes));
      work.instructions += accesses * (access_instructions + strand_instructions * (1 + 2.0 / box.images) / strand);
      work.shared_clocks +=
          accesses * (access_clocks + line_clocks * lanes * box.vector * box.element() / std::min(run, 128.0));
      if (box.blocks() && !written) work.round_trips = std::ceil(accesses * lanes / (strand * threads));
      break;
    }
  }
  return work;
}

/// Counted from the kernel's source, and not fitted.
CopyWork channel_sums_work(const tile::WindowShape& shape, const Chip& chip) {
  const tile::ChannelSumsShape sums = shape.channel_sums();
  const double lanes = chip.target.wave_size();
  const double loads = sums.units * (shape.output.planar ? shape.output.lines() : shape.output.pixels()) / lanes;
  return {.instructions = loads * (3 + 2 * sums.vector) + 12 * sums.cells() / lanes,
          .shared_clocks = loads * ceil_div(sums.vector * shape.output.element(), 4)};
}

}  // namespace

double atom_clocks(const Chip& chip, double atoms) {
  return atoms * 2048 / (chip.matrix_fma_per_clock * matrix_efficiency);
}

int skeleton_registers(const tile::WindowShape& shape) {
  const int in_flight = shape.raw_input.blocks() || shape.input.folded_taps > 1 ? 24 : 0;
  const int transposing = shape.transposes_input() || shape.transposes_output() ? 16 : 0;
  // A weight gradient's sums are live while it loads; elsewhere the copies reuse the arithmetic's registers.
  const int copying = std::max(in_flight, transposing);
  return 32 + (shape.weight_gradient ? copying : copying / 3) + 8 * shape.epilogue.term_count;
}

Estimate estimate_window(const WindowProblem& problem, const tile::WindowShape& shape, const Footprint& footprint,
                         const TileWork& arithmetic) {
  const Chip& chip = problem.chip();
  const LoweredConv& conv = problem.conv();
  const WindowGrid grid = problem.grid(shape, footprint);
  const double waves = shape.threads / chip.target.wave_size();
  const double tiles = static_cast<double>(ceil_div(grid.tiles, grid.parts));
  const double fresh_windows = std::min(tiles, 1 + tiles / static_cast<double>(grid.tiles_along[0]));
  const double planes = shape.advance() + (shape.depth.reach() - shape.advance()) * fresh_windows / tiles;

  const CopyWork in = copy_work(problem, problem.input(), shape.raw_input, shape.input, false, shape.threads);
  const CopyWork out =
      copy_work(problem, problem.output(), shape.raw_output, shape.output, !shape.weight_gradient, shape.threads);
  CopyWork copies{.instructions = tile_instructions * waves};
  copies.add(in, planes);
  copies.add(out, shape.depth.phases);
  if (conv.dbias) copies.add(channel_sums_work(shape, chip), 1);
  const double cache = copies.cache_bytes / cache_bytes_per_clock;
  const double blocks = static_cast<double>(ceil_div(grid.blocks(), chip.multiprocessors));
  const double together = std::min<double>(blocks, grid.resident_blocks);
  // A wave stays with one of the four schedulers, each of which has its own matrix unit.
  const double uneven = 1 + uneven_weight * (std::ceil(together * waves / 4) * 4 / (together * waves) - 1);
  const double throughput =
      overlapped({uneven * (copies.instructions + arithmetic.instructions) / instructions_per_clock,
                  shared_weight * (copies.shared_clocks + arithmetic.shared_clocks), uneven * arithmetic.matrix_clocks,
                  copies.engine_clocks, cache});

  // A block does one thing after another; only the other blocks of its multiprocessor fill the gaps.
  const double computing =
      overlapped({instruction_clocks * arithmetic.instructions / arithmetic.busy_waves, arithmetic.instructions / 4,
                  arithmetic.shared_clocks, arithmetic.matrix_clocks * std::max(1.0, 4 / arithmetic.busy_waves)});
  const double barriers = 1 + !shape.starts_freely() + shape.transposes_input() * planes + shape.transposes_output();
  const bool awaits_store = shape.stores_by_tma() && shape.output_slots() < 2 && !shape.transposes_output();
  const double drain = awaits_store ? drain_weight * out.engine_clocks : 0;
  const double working = walk_clocks + barrier_clocks * barriers + drain + round_trip_clocks * copies.round_trips +
                         computing_weight * computing + chain_clocks * arithmetic.chained +
                         copy_instruction_clocks * copies.instructions / waves +
                         copy_shared_weight * copies.shared_clocks;
  const double arrival = arrival_clocks + arrival_cache_weight * cache + arrival_engine_weight * copies.engine_clocks;
  const double latency = shape.prefetch == 0 ? working + (copies.round_trips > 0 ? 0 : arrival)
                                             : overlapped({working, arrival / shape.prefetch});

  const double filter_steps = static_cast<double>(shape.filter.count()) / (shape.filter.vector * shape.threads);
  const double start = start_clocks +
                       filter_steps * (shape.weight_gradient ? gradient_step_clocks : filter_step_clocks) +
                       start_cache_weight * together * cache;
  const double clocks =
      blocks / together * arithmetic.rounds * (start + tiles * overlapped({together * throughput, latency}));

  const auto tensor_bytes = [&](const WindowProblem::Side& side) {
    return static_cast<double>(problem.element() * conv.batch * side.channels) *
           static_cast<double>(side.sizes[0] * side.sizes[1] * side.sizes[2]);
  };
  const double bytes = tensor_bytes(problem.input()) + tensor_bytes(problem.output());
  const double rereads =
      std::max(0.0, copies.cache_bytes * static_cast<double>(grid.tiles * grid.channel_blocks) - bytes);
  const double waste = tensor_bytes(problem.input()) * (in.memory_share - 1) +
                       tensor_bytes(problem.output()) * (out.memory_share - 1) + halo_weight * rereads;
  const double uncached = bytes / (bytes + caches_to_forgive * static_cast<double>(chip.cache_bytes));
  const double written = shape.weight_gradient ? 0 : tensor_bytes(problem.output());
  const double memory =
      (read_weight * (bytes - written) + write_weight * written + waste * uncached) / chip.bytes_per_microsecond;
  const std::size_t workspace = problem.workspace(grid);
  const double sum =
      workspace == 0 ? 0 : sum_microseconds + sum_traffic * static_cast<double>(workspace) / chip.bytes_per_microsecond;
  return {.microseconds = launch_microseconds + overlapped({clocks / chip.clocks_per_microsecond, memory}) + sum,
          .workspace = workspace,
          .sums_bias = conv.dbias.has_value()};
}

}  // namespace convolt
