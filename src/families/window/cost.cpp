// Estimates a window kernel's time from the work of one tile, the blocks that share a multiprocessor, and the bytes
// that must come from memory. The constants are fitted to measurements on an H100.
#include "families/window/cost.hpp"

#include <algorithm>
#include <cmath>

namespace convolt {

double knob[40] = {3.4, 30, 24, 3, 300, 1200, 1500, 2.5, 0.9, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
                   1,   1,  1,  1, 1,   1,    1,    1,   1,   1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

namespace {

using tile::ceil_div;
using tile::Transfer;

/// Units that work side by side finish a little later than the slowest would alone.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

struct CopyWork {
  double instructions = 0;
  double shared_clocks = 0;
  double cache_bytes = 0;  // between L2 and the multiprocessor
  double round_trips = 0;  // to memory, that the block waits out whatever it prefetches
};

CopyWork copy_work(const WindowProblem& problem, const WindowProblem::Side& side, const tile::BoxShape& box,
                   int threads) {
  const double lanes = problem.chip().target.wave_size();
  const double rows = std::min<double>(box.rows, static_cast<double>(side.sizes[1]));
  const double columns = std::min<double>(box.columns, static_cast<double>(side.sizes[2]));
  const double all_channels = static_cast<double>(problem.conv().groups * side.group_channels);
  const double channels = std::min<double>(box.channels(), all_channels);
  const double bytes = box.images * rows * columns * channels * box.element();

  // Short contiguous runs waste the ends of their sectors.
  const bool channels_last = side.tensor.channel < side.tensor.spatial[2];
  double run = channels_last ? channels : box.column_step == 1 ? columns : 1;
  if (channels_last && channels == all_channels) run *= columns;
  if (!channels_last && run == static_cast<double>(side.sizes[2])) run *= rows;
  CopyWork work{.shared_clocks = box.bytes() / 128.0, .cache_bytes = bytes * (1 + knob[2] / (run * box.element()))};

  const double bricks = box.pixels() * box.width() / (box.pack() * box.vector * lanes);
  const double live = std::min(box.pack(), box.segment_channels);
  const double gathered = box.folded_taps * box.segment_channels * box.pixels() / lanes;
  switch (box.transfer) {
    case Transfer::tma:
      work.cache_bytes *= std::min(box.pitch / (channels * box.element()), all_channels / channels);
      break;
    case Transfer::channels: {
      const double vectors = bricks * box.pack();
      const double row_lanes = std::max(1, threads / (box.columns * box.width() / box.vector));
      work.instructions = knob[9] * vectors * (7 + 40 * row_lanes / (box.rows * box.images));
      work.shared_clocks += knob[10] * vectors * 3;
      break;
    }
    case Transfer::pixels:
      work.instructions = knob[11] * bricks * (70 + 4 * live + 6 * box.vector);
      work.shared_clocks +=
          knob[12] * bricks * live * (channels_last ? 6 : 1 + box.adjacent_packs + knob[20] * 16 / columns);
      work.round_trips = std::ceil(bricks * lanes * live * ceil_div(box.vector * box.element(), 4) / (40.0 * threads));
      break;
    case Transfer::folded:
      work.instructions = knob[13] * (5 * gathered + 40 * box.pixels() / lanes);
      work.shared_clocks += knob[14] * gathered * (channels_last ? 3 : 1.5);
      work.cache_bytes = bytes * box.column_step;
      work.round_trips = std::ceil(gathered * lanes / (44.0 * threads));
      break;
  }
  return work;
}

}  // namespace

int skeleton_registers(const tile::WindowShape& shape) {
  const bool blocking = shape.input.transfer == Transfer::pixels || shape.input.transfer == Transfer::folded;
  // Sums are live across the loads only in a weight gradient.
  return 40 + (shape.weight_gradient && blocking ? 32 : 0) + 8 * shape.epilogue.term_count;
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

  const CopyWork in = copy_work(problem, problem.input(), shape.input, shape.threads);
  const CopyWork out = copy_work(problem, problem.output(), shape.output, shape.threads);
  const double copying = planes * in.instructions + shape.depth.phases * out.instructions + knob[15] * 100 * waves;
  const double issue = (copying + arithmetic.instructions) / knob[0];
  const double shared =
      knob[16] * (planes * in.shared_clocks + shape.depth.phases * out.shared_clocks + arithmetic.shared_clocks);
  const double matrix = knob[17] * arithmetic.matrix_clocks;
  const double cache = (planes * in.cache_bytes + shape.depth.phases * out.cache_bytes) / knob[1];
  const double throughput = overlapped({issue, shared, matrix, cache});

  // A block does one thing after another; only the other blocks of its multiprocessor fill the gaps.
  const double round_trips = planes * in.round_trips + (shape.weight_gradient ? out.round_trips : 0);
  const double waiting =
      knob[5] * round_trips + (shape.prefetch == 0 && round_trips == 0 ? knob[21] * 1200 + knob[22] * cache : 0);
  const double computing =
      overlapped({knob[3] * arithmetic.instructions / arithmetic.busy_waves, arithmetic.instructions / 4,
                  arithmetic.shared_clocks, matrix * std::max(1.0, 4 / arithmetic.busy_waves)});
  const double latency = knob[4] + waiting + knob[18] * computing + knob[19] * 4 * copying / waves +
                         (shape.weight_gradient ? 0 : knob[23] * out.cache_bytes / 64);

  const double blocks = static_cast<double>(ceil_div(grid.blocks(), chip.multiprocessors));
  const double together = std::min<double>(blocks, grid.resident_blocks);
  const double filter_steps = static_cast<double>(shape.filter.count()) / (shape.filter.vector * shape.threads);
  const double start = knob[6] + filter_steps * (shape.weight_gradient ? knob[24] * 40 : knob[25] * 100);
  const double clocks = blocks / together * (start + tiles * overlapped({together * throughput, latency}));

  const double channels = static_cast<double>(conv.batch * conv.groups);
  const double bytes =
      problem.element() * channels *
      static_cast<double>(conv.group_inputs * conv.input_pixels() + conv.group_outputs * conv.output_pixels());
  const double waste = (planes * in.cache_bytes + shape.depth.phases * out.cache_bytes) *
                       static_cast<double>(grid.tiles * grid.channel_blocks);
  const double memory =
      (bytes + knob[26] * 0.1 * std::max(0.0, waste - bytes)) / (knob[8] * chip.bytes_per_microsecond);
  const std::size_t workspace = problem.workspace(grid);
  const double sum =
      workspace == 0 ? 0 : knob[27] * 2 + knob[28] * static_cast<double>(workspace) / chip.bytes_per_microsecond;
  return {.microseconds = knob[7] + overlapped({clocks / chip.clocks_per_microsecond, memory}) + sum,
          .workspace = workspace};
}

}  // namespace convolt
