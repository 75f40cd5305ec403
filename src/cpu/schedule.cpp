// Picks the lanes, the pairs and the layouts of a product.
#include "cpu/schedule.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>

namespace convolt::cpu {
namespace {

using Gap = StagedAxis::Gap;

double filled_share(Index extent, Index unit) {
  return real(extent) / real(round_up(std::max<Index>(extent, 1), unit));
}

/// Makes the loop that best fills a vector the last group. False if there is none.
bool give_lanes(Product& product, Role role, int lanes) {
  std::vector<Loop>& loops = product.loops;
  const auto merit = [&](const Loop& loop) {
    const bool fits =
        loop.role == role && (loop.window < 0 || (loop.scale == 1 && product.windows[loop.window].divisor == 1));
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

/// The loop that runs through one group's elements of A, or the end.
auto loop_within(const std::vector<Loop>& loops, const Loop& group) {
  return std::ranges::find_if(loops, [&](const Loop& loop) {
    return loop.role >= Role::row && loop.window < 0 && loop.extent > 1 &&
           loop.strides[a] * loop.extent == group.strides[a];
  });
}

/// Takes as many groups as fill a vector of columns, and makes them a loop of columns. False if they do not fit.
bool merge_groups(Product& product, int lanes) {
  std::vector<Loop>& loops = product.loops;
  const auto columns = std::ranges::equal_range(loops, Role::column, {}, &Loop::role);
  if (!product.is_strided() || columns.size() != 1 || columns.begin() == loops.begin()) return false;
  Loop& group = columns.begin()[-1];
  const Index width = columns.front().extent;
  const auto within = loop_within(loops, group);
  if (width >= lanes || lanes % width != 0 || group.extent % (lanes / width) != 0) return false;
  if (within != loops.end() && width % within->extent != 0) return false;
  Loop merged = group;
  merged.role = Role::column;
  merged.extent = lanes / width;
  group.extent /= merged.extent;
  for (Index& stride : group.strides) stride *= merged.extent;
  loops.insert(columns.begin(), merged);
  return true;
}

void list_picks(Schedule& schedule) {
  const std::vector<Loop>& loops = schedule.product.loops;
  const Index words = schedule.picked < 0 ? 1 : loops[schedule.picked].extent;
  for (Index word = 0; word < words; ++word) {
    for (Index lane = 0; lane < schedule.kernels->lanes; ++lane) {
      schedule.picks.push_back(
          static_cast<std::int32_t>(lane / loops[schedule.last(Role::column)].extent * words + word));
    }
  }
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
    if (loop.window >= 0 && (loop.extent % 2 != 0 || product.windows[loop.window].divisor > 1)) continue;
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
    const bool merged = schedule_.mode == Mode::merged;
    std::vector<StagedAxis> axes;
    for (const Window& window : product_.windows) {
      axes.push_back({.size = window.size,
                      .stride = window.stride * size_of(product_.tensors[a].dtype),
                      .origin = window.origin,
                      .divisor = window.divisor,
                      .window = static_cast<int>(axes.size())});
    }
    for (int index = 0; const Loop& loop : product_.loops) {
      if (loop.window >= 0) {
        StagedAxis& axis = axes[loop.window];
        axis.walkers[axis.walkers[0].loop < 0 ? 0 : 1] = {index, loop.scale};
        if (index == schedule_.paired) axis.partner = loop.scale * loop.extent / 2;
      } else if (loop.role != Role::column || (merged && index == schedule_.first(Role::column))) {
        axes.push_back(axis_of(a, index));
      }
      ++index;
    }
    const auto lateness = [&](const StagedAxis& axis) {
      const int loop = axis.walkers[0].loop;
      if (loop < 0 || schedule_.mode == Mode::columns) return 0;
      if (loop == schedule_.last(Role::group)) return 1;
      return !merged ? 0 : loop == schedule_.first(Role::column) ? 2 : loop == schedule_.picked ? 3 : 0;
    };
    std::ranges::stable_sort(axes, {},
                             [&](const StagedAxis& axis) { return std::pair(lateness(axis), -std::abs(axis.stride)); });
    for (StagedAxis& axis : axes) axis.gap = Gap::skew;
    if (!schedule_.along_columns()) axes[axes.size() - 2].gap = Gap::vector;
    return staging(a, axes);
  }

  /// B is a matrix of steps by columns; E and each D, of rows by columns. The last group is outside the matrix, or
  /// inside each element if it has the lanes.
  Staging of_matrix(int slot) const {
    const int group = schedule_.last(Role::group);
    const bool has_group = slot != b || schedule_.mode != Mode::rows;
    std::vector<StagedAxis> axes;
    const auto add = [&](int first, int last, Gap gap) {
      for (int loop = first; loop <= last; ++loop) axes.push_back(axis_of(slot, loop));
      if (first <= last) axes.back().gap = gap;
    };
    const Role down = slot == b ? Role::step : Role::row;
    const bool group_inside = !schedule_.along_columns();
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

void find_window_loops(Schedule& schedule) {
  const Product& product = schedule.product;
  schedule.windows.resize(product.windows.size());
  for (int index = schedule.first(Role::row); index <= schedule.last(Role::step); ++index) {
    const Loop& loop = product.loops[index];
    if (loop.window < 0) continue;
    WindowLoops& loops = schedule.windows[loop.window];
    if (loop.role == Role::row) {
      std::tie(loops.row, loops.row_scale) = std::pair(index, loop.scale);
    } else {
      const Index divisor = product.windows[loop.window].divisor;
      std::tie(loops.step, loops.step_scale) = std::pair(index, loop.scale);
      loops.step_pitch = divisor / std::gcd(divisor, loop.scale);
    }
  }
}

/// The window along which an element of A is used most often; of equals, the fastest.
void pick_sliding(Schedule& schedule) {
  const Product& product = schedule.product;
  Index most = 2;
  for (int window = 0; window < std::ssize(product.windows); ++window) {
    const WindowLoops& loops = schedule.windows[window];
    if (loops.row < 0 || loops.step < 0) continue;
    const Slide slide = schedule.slide(window, product.loops[loops.row].extent / product.windows[window].divisor,
                                       ceil_div(product.loops[loops.step].extent, loops.step_pitch));
    const Index uses =
        std::min({slide.rows / slide.row_pitch, ceil_div(slide.steps, slide.step_pitch), Index{most_taps}});
    if (uses >= most) std::tie(schedule.sliding, most) = std::pair(window, uses);
  }
}

Schedule completed(Schedule schedule, int paired, const CpuAlgorithm& algorithm, const Chip& chip) {
  schedule.paired = paired;
  schedule.tiler = Tiler(*schedule.kernels, schedule.mode, paired >= 0);
  const Layouts layouts(schedule);
  schedule.stagings.push_back(layouts.of_a());
  for (int slot = b; slot < std::ssize(schedule.product.tensors); ++slot)
    schedule.stagings.push_back(layouts.of_matrix(slot));
  if (paired >= 0) {
    Index& extent = schedule.product.loops[paired].extent;
    schedule.pairs_are_whole = extent % 2 == 0;
    extent = ceil_div(extent, 2);
  }
  if (schedule.mode == Mode::merged) list_picks(schedule);
  pick_sliding(schedule);
  search(schedule, algorithm, chip);
  return schedule;
}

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
  return role == (along_columns() ? Role::column : Role::group) ? kernels->lanes : 1;
}

Factors Schedule::factors() const {
  if (paired >= 0) return Factors::pairs;
  const Format format = in_place[a] ? format_of(product.tensors[a].dtype) : Format::word;
  return format == Format::word ? Factors::floats : format == Format::bf16 ? Factors::bf16 : Factors::f16;
}

/// With little reuse of A, memory is best read in order. Otherwise one cache line of groups keeps A in the first level.
Index Schedule::groups_together(Index all) const {
  if (mode != Mode::groups) return 1;
  Index uses = product.extent(Role::step) * product.extent(Role::column);
  for (const WindowLoops& loops : windows) uses /= loops.row_scale * loops.step_pitch;
  if (uses <= 9) return all;
  const bool narrow = factors() == Factors::bf16 || factors() == Factors::f16;
  return cache_line / (kernels->lanes * (narrow ? 2 : word_bytes));
}

Slide Schedule::slide(std::size_t window, Index rows, Index steps) const {
  const WindowLoops& loops = windows[window];
  const Index step_jump = loops.step_scale * loops.step_pitch / product.windows[window].divisor;
  const Index common = std::gcd(loops.row_scale, step_jump);
  return {rows, steps, step_jump / common, loops.row_scale / common};
}

Index Schedule::tensor_stride(int slot, int loop) const {
  return product.loops[loop].strides[slot] * size_of(product.tensors[slot].dtype) * (loop == paired ? 2 : 1);
}

std::size_t Schedule::workspace() const {
  return splits == 1 ? 0 : static_cast<std::size_t>(stagings[e].room() * tasks() * splits);
}

Schedule schedule(Product product, const CpuAlgorithm& algorithm, const Chip& chip) {
  Schedule schedule{.kernels = &kernels_for(algorithm.instructions), .mode = static_cast<Mode>(algorithm.lanes)};
  const Role lanes_role = algorithm.lanes == Lanes::rows ? Role::row : Role::group;
  // A product with nothing to lay the lanes along is served by columns.
  if (!schedule.along_columns() && !give_lanes(product, lanes_role, schedule.kernels->lanes))
    schedule.mode = Mode::columns;
  if (schedule.along_columns() && merge_groups(product, schedule.kernels->lanes)) schedule.mode = Mode::merged;
  std::vector<Loop>& loops = product.loops;
  for (const Role role : {Role::group, Role::column, Role::row, Role::step}) {
    const auto [begin, end] = std::ranges::equal_range(loops, role, {}, &Loop::role);
    schedule.role_starts[static_cast<int>(role)] = static_cast<int>(begin - loops.begin());
    if (begin == end) loops.insert(begin, {.role = role});
  }
  schedule.role_starts.back() = static_cast<int>(loops.size());
  schedule.product = std::move(product);
  find_window_loops(schedule);
  if (schedule.mode == Mode::merged) {
    const std::vector<Loop>& all = schedule.product.loops;
    const auto within = loop_within(all, all[schedule.first(Role::column)]);
    if (within != all.end()) schedule.picked = static_cast<int>(within - all.begin());
  }

  // Pairs double the arithmetic's speed, but some are slow to gather.
  const int paired = step_to_pair(schedule);
  Schedule best = completed(schedule, paired, algorithm, chip);
  if (paired < 0 || (best.pairs_are_whole && best.windows.empty()) || best.in_place[a]) return best;
  Schedule unpaired = completed(std::move(schedule), -1, algorithm, chip);
  return std::move(unpaired.cycles < best.cycles ? unpaired : best);
}

}  // namespace convolt::cpu
