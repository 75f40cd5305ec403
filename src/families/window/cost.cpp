// Estimates a window kernel's time from the work of one tile, the blocks that share a multiprocessor, and the bytes
// that must come from memory. The constants are fitted to measurements on an H100.
#include "families/window/cost.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {

double knob[80] = {3.02,  188,  14.5,  3.47,  790,   954,   2.55e+03, 2.17,  0.894, 2.93,  0.286, 2.1,
                   0.418, 1.57, 1.54,  0.649, 0.876, 1.24,  0.579,    0.718, 17.1,  2.05,  0.255, 0.527,
                   0.447, 6.31, 0.154, 1.01,  2.75,  0.155, 1.37,     0.61,  1.07,  1.78,  1.49,  1.68,
                   1.46,  2.06, 15.9,  0.576, 2.92,  0.554, 0.67,     1,     1,     0.472, 1.91,  0.214,
                   0.137, 7.82, 1,     1,     1,     4.05,  1,        1,     1,     1,     1,     1};

namespace {

using tile::ceil_div;
using tile::Transfer;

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
  CopyWork work{
      .shared_clocks = box.bytes() / 128.0,
      .cache_bytes = bytes * (1 + (knob[2] + knob[38] * 16 * splits) / run),
      .memory_share = 1 + (written ? knob[39] * 8 + knob[40] * 100 * splits : knob[41] * 8 + knob[42] * 24 * splits) /
                              std::max(run, 32.0)};
  if (arranged.folded_taps > 0) {
    const double gathered = arranged.folded_taps * arranged.segment_channels;
    work.instructions += knob[13] * arranged.pixels() / lanes * (1.5 * gathered + 20);
    work.shared_clocks += knob[14] * arranged.pixels() / lanes * (gathered + arranged.width() * box.element() / 4);
  } else if (box.planar != arranged.planar) {
    const bool by_matrices = box.element() == 2 && problem.chip().target.vendor == Vendor::nvidia;
    const double vectors = box.runs() * ceil_div(box.run(), box.pack()) * tile::round_up(box.lines(), 4) / lanes;
    work.instructions += knob[43] * vectors * (by_matrices ? 14 : 18);
    work.shared_clocks += knob[44] * vectors * 8;
  }

  const double accesses = box.pixels() * (written ? channels : box.width()) / (box.vector * lanes);
  switch (box.transfer) {
    case Transfer::tma:
      work.engine_clocks = box.lines() * box.runs() * (knob[11] * 1.5 + knob[12] * box.pitch / 64);
      work.cache_bytes *= whole || box.planar ? 1 : 1 + knob[20] * (box.pitch / (box.run() * box.element() * 1.0) - 1);
      break;
    case Transfer::vectors: {
      const double row_lanes = std::clamp(threads * box.vector / (box.columns * box.width()), 1, box.rows);
      const double strand = ceil_div(box.rows, static_cast<int>(row_lanes));
      work.instructions += accesses * (knob[9] * 7 + knob[45] * (15 + 30.0 / box.images) / strand);
      work.shared_clocks +=
          accesses * (knob[10] * 2 + knob[46] * lanes * box.vector * box.element() / std::min(run, 128.0));
      if (box.blocks() && !written) work.round_trips = knob[47] * std::ceil(accesses * lanes / (strand * threads));
      break;
    }
  }
  return work;
}

}  // namespace

double atom_clocks(const Chip& chip, double atoms) {
  return knob[17] * atoms * 2048 / (chip.matrix_fma_per_clock * 0.7);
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
  CopyWork copies{.instructions = knob[15] * 100 * waves};
  copies.add(in, planes);
  copies.add(out, shape.depth.phases);
  const double cache = copies.cache_bytes / knob[1];
  const double throughput = overlapped({(copies.instructions + arithmetic.instructions) / knob[0],
                                        knob[16] * (copies.shared_clocks + arithmetic.shared_clocks),
                                        arithmetic.matrix_clocks, copies.engine_clocks, cache});

  // A block does one thing after another; only the other blocks of its multiprocessor fill the gaps.
  const double computing =
      overlapped({knob[3] * arithmetic.instructions / arithmetic.busy_waves, arithmetic.instructions / 4,
                  arithmetic.shared_clocks, arithmetic.matrix_clocks * std::max(1.0, 4 / arithmetic.busy_waves)});
  const double barriers = 2 + shape.transposes_input() * planes + shape.transposes_output();
  const double working = knob[4] * barriers / 2 + knob[5] * copies.round_trips + knob[18] * computing +
                         knob[19] * 4 * copies.instructions / waves + knob[23] * copies.shared_clocks / 2;
  const double arrival = knob[21] * 1200 + knob[22] * cache + knob[48] * copies.engine_clocks;
  const double latency = shape.prefetch == 0 ? working + (copies.round_trips > 0 ? 0 : arrival)
                                             : overlapped({working, arrival / shape.prefetch});

  const double blocks = static_cast<double>(ceil_div(grid.blocks(), chip.multiprocessors));
  const double together = std::min<double>(blocks, grid.resident_blocks);
  const double filter_steps = static_cast<double>(shape.filter.count()) / (shape.filter.vector * shape.threads);
  const double start = knob[6] + filter_steps * (shape.weight_gradient ? knob[24] * 40 : knob[25] * 50) +
                       knob[49] * together * cache / 2;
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
                       tensor_bytes(problem.output()) * (out.memory_share - 1) + knob[26] * 0.1 * rereads;
  const double uncached = bytes / (bytes + knob[53] * static_cast<double>(chip.cache_bytes));
  const double memory = (bytes + waste * uncached) / (knob[8] * chip.bytes_per_microsecond);
  const std::size_t workspace = problem.workspace(grid);
  const double sum =
      workspace == 0 ? 0 : knob[27] * 2 + knob[28] * static_cast<double>(workspace) / chip.bytes_per_microsecond;
  return {.microseconds = knob[7] + overlapped({clocks / chip.clocks_per_microsecond, memory}) + sum,
          .workspace = workspace};
}

}  // namespace convolt
