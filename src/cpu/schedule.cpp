// Picks the lanes, the pairs and the layouts of a product, then searches for its block sizes with a model of cycles.
#include "cpu/schedule.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <tuple>
#include <utility>

namespace convolt::cpu {
namespace {

using Gap = StagedAxis::Gap;

double real(Index value) { return static_cast<double>(value); }

double filled_share(Index extent, Index unit) {
  return real(extent) / real(round_up(std::max<Index>(extent, 1), unit));
}

/// Makes the loop that best fills a vector the last group. False if there is none.
bool give_lanes(Product& product, Role role, int lanes) {
  std::vector<Loop>& loops = product.loops;
  const auto merit = [&](const Loop& loop) {
    const bool fits = loop.role == role && (loop.window < 0 || loop.scale == 1);
    return fits ? filled_share(loop.extent, lanes) * (loop.strides[a] == 1 ? 1.5 : 1) * (loop.strides[e] == 1 ? 1.2 : 1)
                : 0;
  };
  const auto best = std::ranges::max_element(loops, {}, merit);
  if (best == loops.end() || merit(*best) == 0) return false;
  Loop chosen = *best;
  chosen.role = Role::group;
  loops.erase(best);
  loops.insert(std::ranges::upper_bound(loops, Role::group, {}, &Loop::role), chosen);
  return true;
}

/// The step to take two at a time, or -1. An odd window cannot be: its missing half would multiply real data by zero.
int step_to_pair(const Schedule& schedule) {
  const Product& product = schedule.product;
  const bool bf16 = product.tensors[a].dtype == DataType::bf16 && product.tensors[b].dtype == DataType::bf16;
  if (!bf16 || !schedule.kernels->multiplies_pairs || !product.is_strided()) return -1;
  int best = -1;
  double best_merit = 0.6;
  for (int index = schedule.first(Role::step); index <= schedule.last(Role::step); ++index) {
    const Loop& loop = product.loops[index];
    if (loop.window >= 0 && loop.extent % 2 != 0) continue;
    const double merit = filled_share(loop.extent, 2) * (loop.window >= 0 ? 0.9 : loop.strides[a] == 1 ? 1.1 : 1);
    if (merit <= best_merit) continue;
    best = index;
    best_merit = merit;
  }
  return best;
}

/// Makes the stagings, before the paired step is halved.
class Layouts {
 public:
  explicit Layouts(const Schedule& schedule) : schedule_(schedule), product_(schedule.product) {}

  /// A keeps the order that it has in memory, except that the lanes come last.
  Staging of_a() const {
    std::vector<StagedAxis> axes;
    for (const Window& window : product_.windows) {
      axes.push_back(
          {.size = window.size, .stride = window.stride * size_of(product_.tensors[a].dtype), .origin = window.origin});
    }
    for (int index = 0; const Loop& loop : product_.loops) {
      if (loop.window >= 0) {
        StagedAxis& axis = axes[loop.window];
        axis.walkers[axis.walkers[0].loop < 0 ? 0 : 1] = {index, loop.scale};
        if (index == schedule_.paired) axis.partner = loop.scale * loop.extent / 2;
      } else if (loop.role != Role::column) {
        axes.push_back(axis_of(a, index));
      }
      ++index;
    }
    const auto has_lanes = [&](const StagedAxis& axis) {
      return schedule_.lanes != Lanes::columns && axis.walkers[0].loop == schedule_.last(Role::group);
    };
    std::ranges::stable_sort(
        axes, {}, [&](const StagedAxis& axis) { return std::pair(has_lanes(axis), -std::abs(axis.stride)); });
    for (StagedAxis& axis : axes) axis.gap = Gap::skew;
    if (has_lanes(axes.back())) axes[axes.size() - 2].gap = Gap::vector;
    return staging(a, axes);
  }

  /// B is a matrix of steps by columns; E and each D, of rows by columns. The last group is outside the matrix, or
  /// inside each element if it has the lanes.
  Staging of_matrix(int slot) const {
    const int group = schedule_.last(Role::group);
    const bool has_group = slot != b || schedule_.lanes != Lanes::rows;
    std::vector<StagedAxis> axes;
    const auto add = [&](int first, int last, Gap gap) {
      for (int loop = first; loop <= last; ++loop) axes.push_back(axis_of(slot, loop));
      if (first <= last) axes.back().gap = gap;
    };
    const Role down = slot == b ? Role::step : Role::row;
    const bool group_inside = schedule_.lanes != Lanes::columns;
    add(0, group_inside ? group - 1 : group, Gap::skew);
    add(schedule_.first(down), schedule_.last(down), has_group ? Gap::vector : Gap::none);
    add(schedule_.first(Role::column), schedule_.last(Role::column),
        group_inside && has_group ? Gap::vector : Gap::none);
    if (group_inside && has_group) add(group, group, Gap::none);
    return staging(slot, axes);
  }

 private:
  /// A pair is two neighbours, or the same place in each half of a window, whose block then holds nothing twice.
  StagedAxis axis_of(int slot, int index) const {
    const Loop& loop = product_.loops[index];
    StagedAxis axis{.size = loop.extent,
                    .stride = loop.strides[slot] * size_of(product_.tensors[slot].dtype),
                    .source = loop.source};
    axis.walkers[0].loop = index;
    if (index == schedule_.paired) {
      axis.partner = loop.window >= 0 ? loop.extent / 2 : 1;
      axis.walkers[0].scale = loop.window >= 0 ? 1 : 2;
    }
    return axis;
  }

  Staging staging(int slot, const std::vector<StagedAxis>& axes) const {
    return {*schedule_.kernels, product_.tensors[slot], axes, product_.loops.size()};
  }

  const Schedule& schedule_;
  const Product& product_;
};

/// Staging A would gain nothing if it holds words, needs no padding, and the steps run along its cache lines.
bool can_read_in_place(const Schedule& schedule) {
  const Product& product = schedule.product;
  const int inner = schedule.last(Role::step);
  const bool words = schedule.paired < 0 ? size_of(product.tensors[a].dtype) == word_bytes
                                         : schedule.paired == inner && product.loops[inner].extent % 2 == 0;
  return words && schedule.lanes == Lanes::columns && product.windows.empty() && product.is_strided() &&
         product.loops[inner].strides[a] == 1;
}

/// The micro-kernel needs contiguous lanes and evenly spaced columns, and can add one row to all of its own.
bool can_write_in_place(const Schedule& schedule) {
  const Product& product = schedule.product;
  const Epilogue& epilogue = product.epilogue;
  if (schedule.splits > 1 || !product.is_strided() || product.extent(Role::step) == 0) return false;
  if (epilogue.alpha != 1 || epilogue.activation.kind != Activation::identity || epilogue.terms.size() > 1)
    return false;
  if (!epilogue.terms.empty()) {
    const auto varies = [](const Loop& loop) { return loop.role == Role::row && loop.strides[first_d] != 0; };
    if (epilogue.terms[0].combine != Combine::add || epilogue.terms[0].coefficient != 1 ||
        schedule.block_count(Role::step) > 1 || std::ranges::any_of(product.loops, varies)) {
      return false;
    }
  }
  Index next = product.loops[schedule.last(Role::column)].strides[e];
  for (int index = schedule.last(Role::column); index >= schedule.first(Role::column); --index) {
    if (schedule.blocks[index] > 1 && product.loops[index].strides[e] != next) return false;
    const bool whole = schedule.blocks[index] == product.loops[index].extent;
    next = whole ? next * schedule.blocks[index] : 0;
  }
  return product.loops[schedule.last(schedule.lanes == Lanes::columns ? Role::column : Role::group)].strides[e] == 1;
}

/// Halves and doubles blocks, from the whole product down to the cheapest that fit.
class BlockSearch {
 public:
  BlockSearch(Schedule& schedule, const CpuAlgorithm& algorithm, int threads)
      : schedule_(schedule),
        blocks_(schedule.blocks),
        budget_(1024.0 * algorithm.block_kib),
        splits_(algorithm.splits),
        threads_(threads) {
    for (int loop = 0; const Loop& whole : schedule.product.loops) {
      const bool one_at_a_time = loop < schedule.last(Role::group);
      blocks_.push_back(one_at_a_time ? 1 : std::max<Index>(whole.extent, 1));
      if (!one_at_a_time && whole.extent > unit(loop)) movable_.push_back(loop);
      ++loop;
    }
  }

  void run() {
    while (shrink()) {
    }
    while (improve()) {
    }
    schedule_.cycles = evaluate().cycles;
  }

 private:
  struct Cost {
    double bytes = 0;
    double cycles = 0;
  };

  Index unit(int loop) const {
    const Role role = schedule_.product.loops[loop].role;
    return loop == schedule_.last(role) ? schedule_.per_vector(role) : 1;
  }

  /// The nearest block to `factor` times the present one that cuts the loop into even parts.
  Index scaled(int loop, double factor) const {
    const Index extent = schedule_.product.loops[loop].extent;
    const double parts = real(ceil_div(extent, blocks_[loop])) / factor;
    const auto whole_parts = static_cast<Index>(factor < 1 ? std::ceil(parts) : std::max(1.0, std::floor(parts)));
    return std::min(extent, round_up(ceil_div(extent, whole_parts), unit(loop)));
  }

  /// Makes the cut that frees the most memory for its cost, while the blocks are too large.
  bool shrink() {
    const Cost now = evaluate();
    if (now.bytes <= budget_) return false;
    int best = -1;
    double best_price = INFINITY;
    for (const int loop : movable_) {
      const Index old = std::exchange(blocks_[loop], scaled(loop, 0.5));
      const Cost cost = blocks_[loop] < old ? evaluate() : now;
      const double freed = std::max(std::log(now.bytes / cost.bytes), 1e-6);
      const double price = (std::max(std::log(cost.cycles / now.cycles), 0.0) + 1e-3) / freed;
      if (std::exchange(blocks_[loop], old) < old && price < best_price)
        std::tie(best, best_price) = std::pair(loop, price);
    }
    if (best >= 0) blocks_[best] = scaled(best, 0.5);
    return best >= 0;
  }

  /// Takes each resizing of one block, or trade between two, that saves cycles.
  bool improve() {
    Cost now = evaluate();
    const double before = now.cycles;
    const auto attempt = [&](int loop, double factor, int other, double other_factor) {
      const std::pair old(blocks_[loop], blocks_[other]);
      const std::pair next(scaled(loop, factor), scaled(other, other_factor));
      if (next.first == old.first || next.second == old.second) return;
      std::tie(blocks_[loop], blocks_[other]) = next;
      const Cost cost = evaluate();
      if (cost.bytes <= std::max(budget_, now.bytes) && cost.cycles < 0.998 * now.cycles) {
        now = cost;
      } else {
        std::tie(blocks_[loop], blocks_[other]) = old;
      }
    };
    for (const int loop : movable_) {
      for (const double factor : {0.5, 0.75, 1.3, 2.0}) attempt(loop, factor, loop, factor);
      for (const int other : movable_) {
        if (other != loop) attempt(loop, 2, other, 0.5);
      }
    }
    return now.cycles < before;
  }

  double multiply_cycles() const {
    const Index rows = schedule_.count(Role::row, blocks_);
    const double steps = real(schedule_.count(Role::step, blocks_));
    const Index vectors = ceil_div(schedule_.count(Role::column, blocks_), schedule_.per_vector(Role::column));
    const Panel panel = schedule_.panel(vectors, rows);
    const double ends = real(ceil_div(rows, panel.tile->rows)) * (25 + panel.tile->rows * panel.tile->columns);
    const Index repeats = ceil_div(schedule_.count(Role::group, blocks_), schedule_.per_vector(Role::group));
    return (panel.cycles_per_step * steps + ends) * real(repeats) * real(vectors) / panel.tile->columns + 300;
  }

  Cost evaluate() {
    Schedule& schedule = schedule_;
    for (Staging& staging : schedule.stagings) staging.shape(blocks_);
    const Index step_blocks = std::max<Index>(schedule.block_count(Role::step), 1);
    schedule.splits = std::min(splits_, step_blocks);
    schedule.writes_in_place = can_write_in_place(schedule);
    const double shares = real(ceil_div(step_blocks, schedule.splits));
    const Index tasks = schedule.tasks() * schedule.splits;
    const double own_tasks = real(ceil_div(tasks, threads_));

    // What is read or written in place waits for memory while the multiplications go on.
    const auto moved = [&](Slot slot, bool in_place) {
      const Box::Cycles cycles = schedule.stagings[slot].cycles(slot == e ? Box::Far::target : Box::Far::source);
      return in_place ? cycles.waiting / 2 : cycles.waiting + cycles.moving;
    };
    // A block that the next task needs too is staged once.
    const Index row_blocks = schedule.block_count(Role::row);
    const double b_uses = step_blocks == 1 ? std::min(own_tasks, real(row_blocks)) : 1;
    const double a_uses =
        step_blocks == 1 && row_blocks == 1 ? std::min(own_tasks, real(schedule.block_count(Role::column))) : 1;
    const double sums = schedule.stagings[e].bytes();
    const double per_share = moved(a, schedule.reads_in_place) / a_uses + moved(b, false) / b_uses + multiply_cycles();
    const double per_task = shares * per_share + moved(e, schedule.writes_in_place);
    const double gathering =
        schedule.splits > 1 ? real(ceil_div(schedule.tasks(), threads_) * schedule.splits) * sums / 8 : 0;
    constexpr double waking_threads = 6000;

    const bool holds_sums = !schedule.writes_in_place || step_blocks > 1;
    const bool holds_terms = !schedule.writes_in_place && !schedule.product.epilogue.terms.empty();
    const double tables =
        8 * (3 * real(schedule.count(Role::row, blocks_)) + real(schedule.count(Role::step, blocks_)));
    return {.bytes = schedule.stagings[a].bytes() + schedule.stagings[b].bytes() + tables +
                     sums * (holds_terms  ? 2
                             : holds_sums ? 1
                                          : 0.25),
            .cycles = own_tasks * per_task + gathering + (tasks > 1 ? waking_threads : 0) + tables / 8};
  }

  Schedule& schedule_;
  std::vector<Index>& blocks_;
  std::vector<int> movable_;
  double budget_;
  Index splits_;
  Index threads_;
};

}  // namespace

Index Schedule::count(Role role, std::span<const Index> counts) const {
  Index total = 1;
  for (int loop = first(role); loop <= last(role); ++loop) total *= counts[loop];
  return total;
}

Index Schedule::block_count(Role role) const {
  Index total = 1;
  for (int loop = first(role); loop <= last(role); ++loop) total *= ceil_div(product.loops[loop].extent, blocks[loop]);
  return total;
}

Index Schedule::per_vector(Role role) const {
  return role == (lanes == Lanes::columns ? Role::column : Role::group) ? kernels->lanes : 1;
}

Panel Schedule::panel(Index vectors, Index rows) const {
  const Index width = ceil_div(vectors, ceil_div(vectors, kernels->tiles.front().columns));
  const double latency = paired < 0 ? 4 : 6;
  const double loads_per_row = lanes == Lanes::rows ? 2 : 1;  // such vectors straddle cache lines
  Panel best;
  for (const Tile& tile : kernels->tiles) {
    if (tile.columns != width) continue;
    const double issue =
        std::max<double>(tile.rows * tile.columns, 1.15 * (tile.rows * loads_per_row + tile.columns)) / 2;
    const double cycles = std::max(issue, latency) * real(ceil_div(rows, tile.rows));
    if (best.tile == nullptr || cycles < best.cycles_per_step) best = {&tile, cycles};
  }
  return best;
}

Index Schedule::tensor_stride(int slot, int loop) const {
  return product.loops[loop].strides[slot] * size_of(product.tensors[slot].dtype) * (loop == paired ? 2 : 1);
}

std::size_t Schedule::workspace() const {
  return splits == 1 ? 0 : static_cast<std::size_t>(stagings[e].room() * tasks() * splits);
}

Schedule schedule(Product product, const CpuAlgorithm& algorithm, int threads) {
  Schedule schedule{.kernels = &kernels_for(algorithm.instructions), .lanes = algorithm.lanes};
  const Role lanes_role = algorithm.lanes == Lanes::rows ? Role::row : Role::group;
  // A product with nothing to lay the lanes along, such as a short phase of a stride, is served by columns.
  if (schedule.lanes != Lanes::columns && !give_lanes(product, lanes_role, schedule.kernels->lanes)) {
    schedule.lanes = Lanes::columns;
  }
  std::vector<Loop>& loops = product.loops;
  for (const Role role : {Role::group, Role::column, Role::row, Role::step}) {
    const auto [begin, end] = std::ranges::equal_range(loops, role, {}, &Loop::role);
    schedule.role_starts[static_cast<int>(role)] = static_cast<int>(begin - loops.begin());
    if (begin == end) loops.insert(begin, {.role = role});
  }
  schedule.role_starts.back() = static_cast<int>(loops.size());
  schedule.product = std::move(product);
  schedule.paired = step_to_pair(schedule);
  schedule.reads_in_place = can_read_in_place(schedule);

  const Layouts layouts(schedule);
  schedule.stagings.push_back(layouts.of_a());
  for (int slot = b; slot < std::ssize(schedule.product.tensors); ++slot)
    schedule.stagings.push_back(layouts.of_matrix(slot));
  if (schedule.paired >= 0) {
    Index& extent = schedule.product.loops[schedule.paired].extent;
    extent = ceil_div(extent, 2);
  }
  BlockSearch(schedule, algorithm, threads).run();
  return schedule;
}

}  // namespace convolt::cpu
