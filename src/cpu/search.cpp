// Searches for a schedule's block sizes, and for the windows to cut, with a model of cycles.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "cpu/schedule.hpp"

namespace convolt::cpu {
namespace {

double real(Index value) { return static_cast<double>(value); }

/// Whether the block's columns follow one another in a tensor, at the last one's stride.
bool columns_are_even(const Schedule& schedule, Slot slot) {
  const std::vector<Loop>& loops = schedule.product.loops;
  Index next = loops[schedule.last(Role::column)].strides[slot];
  for (int index = schedule.last(Role::column); index >= schedule.first(Role::column); --index) {
    if (schedule.blocks[index] > 1 && loops[index].strides[slot] != next) return false;
    next = schedule.blocks[index] == loops[index].extent ? next * schedule.blocks[index] : 0;
  }
  return true;
}

/// Whether the lanes are contiguous in an input and fill every vector.
bool has_whole_vectors(const Schedule& schedule, Slot slot) {
  const Loop& loop = schedule.product.loops[schedule.last(schedule.along_columns() ? Role::column : Role::group)];
  return loop.strides[slot] == 1 && (schedule.mode == Mode::merged || loop.extent % schedule.kernels->lanes == 0);
}

/// An input must hold words, in the order that the micro-kernel fetches them, and the steps' offsets must fit 32 bits.
bool can_read_in_place(const Schedule& schedule, Slot slot) {
  const Product& product = schedule.product;
  const bool words = schedule.paired < 0 ? size_of(product.tensors[slot].dtype) == word_bytes
                                         : schedule.pairs_are_whole && product.loops[schedule.paired].window < 0 &&
                                               product.loops[schedule.paired].strides[slot] == 1;
  const bool widens = slot == a && schedule.mode == Mode::groups && product.extent(Role::column) == 1;
  if (!(words || widens) || schedule.mode == Mode::rows || !product.is_strided()) return false;
  double reach = 0;
  for (int loop = schedule.first(Role::step); loop <= schedule.last(Role::step); ++loop) {
    reach += real(std::abs(schedule.tensor_stride(slot, loop))) * real(schedule.blocks[loop]);
  }
  if (reach > 0x1p30) return false;
  if (slot == b) return schedule.paired < 0 && has_whole_vectors(schedule, b) && columns_are_even(schedule, b);

  for (std::size_t window = 0; window < product.windows.size(); ++window) {
    if (product.windows[window].padded && !schedule.is_cut(window)) return false;
  }
  if (schedule.mode == Mode::groups) return schedule.paired < 0 && has_whole_vectors(schedule, a);
  if (schedule.mode == Mode::columns) {
    return std::ranges::any_of(std::array{Role::row, Role::step},
                               [&](Role role) { return product.loops[schedule.last(role)].strides[a] == 1; });
  }
  const Index vector = schedule.kernels->lanes * word_bytes;
  for (int loop = schedule.first(Role::row); loop <= schedule.last(Role::step); ++loop) {
    const Index stride = schedule.tensor_stride(a, loop);
    if (loop == schedule.picked ? stride != word_bytes : stride % vector != 0) return false;
  }
  return schedule.picked >= 0 && schedule.picked_bytes() == vector;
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
  return columns_are_even(schedule, e) &&
         product.loops[schedule.last(schedule.along_columns() ? Role::column : Role::group)].strides[e] == 1;
}

/// A result that takes little arithmetic, and would not stay in the last cache anyway, is faster written past it.
bool may_stream(const Schedule& schedule, const Chip& chip) {
  const Product& product = schedule.product;
  const double outputs = real(product.extent(Role::group) * product.extent(Role::column) * product.extent(Role::row));
  const int lanes_loop = schedule.last(schedule.along_columns() ? Role::column : Role::group);
  const auto keeps_alignment = [&](const Loop& loop) {
    const bool has_lanes =
        &loop == &product.loops[lanes_loop] || (schedule.mode == Mode::merged && loop.role == Role::column);
    return has_lanes || loop.strides[e] % schedule.kernels->lanes == 0;
  };
  return product.tensors[e].dtype == DataType::f32 && product.extent(Role::step) <= 128 &&
         outputs * word_bytes >= real(chip.cache_bytes) / 4 && has_whole_vectors(schedule, e) &&
         std::ranges::all_of(product.loops, keeps_alignment);
}

/// The multiplications of a block, with the pieces of each cut window sorted into two kinds and averaged.
class Arithmetic {
 public:
  explicit Arithmetic(const Schedule& schedule) : schedule_(schedule) {
    const Product& product = schedule.product;
    for (std::size_t window = 0; window < product.windows.size(); ++window) {
      const WindowLoops& loops = schedule.windows[window];
      std::vector<Piece> pieces;
      loops.cut(product.windows[window], product.windows[window].origin, extent(loops.row), extent(loops.step), pieces);
      Index longest = 0;
      for (const Piece& piece : pieces) longest = std::max(longest, piece.rows);
      for (const Piece& piece : pieces) {
        Kind& kind = kinds_[window][2 * piece.rows > longest ? 0 : 1];
        kind.pieces += 1;
        kind.rows += piece.rows;
        kind.work += real(piece.rows) * real(piece.steps) / real(std::max<Index>(extent(loops.step), 1));
      }
    }
  }

  struct Cost {
    double cycles = 0;
    double parts = 0;
    double table_bytes = 0;
  };

  Cost cost() const {
    Cost total;
    Share whole{.rows = schedule_.count(Role::row, schedule_.blocks),
                .steps = real(schedule_.count(Role::step, schedule_.blocks))};
    add(total, 0, whole);
    return total;
  }

 private:
  struct Kind {
    Index pieces = 0;
    Index rows = 0;
    double work = 0;  // rows, each weighed by the share of the steps that it takes
  };
  struct Share {
    double parts = 1;
    Index rows = 1;
    double steps = 1;
    Index sliding_rows = 1;
    Index sliding_steps = 1;
    double distinct = 1;  // the share of its fetches from A that are an element's first
  };

  Index extent(int loop) const { return loop < 0 ? 1 : schedule_.product.loops[loop].extent; }
  Index block(int loop) const { return loop < 0 ? 1 : schedule_.blocks[loop]; }

  void add(Cost& total, std::size_t window, const Share& share) const {
    if (window == schedule_.windows.size()) return add_part(total, share);
    const WindowLoops& loops = schedule_.windows[window];
    const auto go_on = [&](double parts, Index rows, double steps) {
      Share next = share;
      next.parts *= parts;
      next.rows = share.rows / block(loops.row) * rows;
      next.steps *= steps;
      const double taps = std::max(steps * real(block(loops.step)), 1.0);
      const Slide slide = schedule_.slide(window, rows, std::llround(taps));
      next.distinct *= std::min(1.0, real(slide.reach()) / (real(rows) * real(slide.steps)));
      if (static_cast<int>(window) == schedule_.sliding) {
        next.sliding_rows = rows;
        next.sliding_steps = slide.steps;
      }
      add(total, window + 1, next);
    };
    if (!schedule_.is_cut(window)) return go_on(1, block(loops.row), 1);
    for (const Kind& kind : kinds_[window]) {
      if (kind.pieces == 0) continue;
      const Index rows = std::min(ceil_div(kind.rows, kind.pieces),
                                  ceil_div(block(loops.row), schedule_.product.windows[window].divisor));
      go_on(real(kind.rows) / real(extent(loops.row)) * real(block(loops.row)) / real(rows), rows,
            kind.work / real(kind.rows));
    }
  }

  void add_part(Cost& total, const Share& share) const {
    constexpr double per_call = 300;
    constexpr double per_line_of_a = 1.5;  // from the second-level cache
    const Tiler& tiler = schedule_.tiler;
    const auto vectors = [&](Role role) {
      return ceil_div(schedule_.count(role, schedule_.blocks), schedule_.per_vector(role));
    };
    const Index columns = vectors(Role::column);
    const Index panel = tiler.panel(columns);
    double cycles = schedule_.slides(schedule_.blocks)
                        ? tiler
                              .sliding(share.rows / share.sliding_rows, share.steps / real(share.sliding_steps),
                                       schedule_.slide(schedule_.sliding, share.sliding_rows, share.sliding_steps))
                              .cycles
                        : tiler.plain(panel, share.rows, share.steps).cycles;
    if (schedule_.mode != Mode::columns)
      cycles = std::hypot(cycles, per_line_of_a * share.distinct * real(share.rows) * share.steps);
    total.cycles += share.parts * (cycles * real(vectors(Role::group)) + per_call) * real(columns) / real(panel);
    total.parts += share.parts;
    total.table_bytes += share.parts * (real(share.rows + most_lines) * sizeof(Row) + share.steps * sizeof(Step));
  }

  const Schedule& schedule_;
  std::array<std::array<Kind, 2>, max_windows> kinds_{};
};

/// Halves and doubles blocks, from the whole product down to the cheapest that fit.
class BlockSearch {
 public:
  BlockSearch(Schedule& schedule, const CpuAlgorithm& algorithm, const Chip& chip)
      : schedule_(schedule),
        arithmetic_(schedule),
        blocks_(schedule.blocks),
        budget_(1024.0 * algorithm.block_kib),
        splits_(algorithm.splits),
        threads_(chip.multiprocessors),
        may_stream_(may_stream(schedule, chip)) {
    for (int loop = 0; const Loop& whole : schedule.product.loops) {
      const bool one_at_a_time = loop < schedule.last(Role::group);
      blocks_.push_back(one_at_a_time ? 1 : std::max<Index>(whole.extent, 1));
      const bool fixed = schedule.mode == Mode::merged && (whole.role == Role::column || loop == schedule.picked);
      if (!one_at_a_time && !fixed && whole.extent > unit(loop)) movable_.push_back(loop);
      ++loop;
    }
    const Product& product = schedule.product;
    const auto walks = [&](int loop, int window) { return loop >= 0 && product.loops[loop].window == window; };
    for (int window = 0; window < std::ssize(product.windows); ++window) {
      if (product.windows[window].divisor > 1) {
        schedule.cuts |= 1U << window;
      } else if (product.windows[window].padded && !walks(schedule.paired, window) &&
                 !walks(schedule.last(Role::group), window)) {
        optional_cuts_ |= 1U << window;
      }
    }
  }

  void run() {
    recut();
    while (shrink()) {
    }
    while (improve() || recut()) {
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
      // Narrow columns look cheap until the steps are cut too, and then leave A to be staged many times.
      const double reluctance = schedule_.product.loops[loop].role == Role::column ? 8 : 1;
      const double price = (std::max(std::log(cost.cycles / now.cycles), 0.0) + 1e-3) / freed * reluctance;
      if (std::exchange(blocks_[loop], old) < old && price < best_price)
        std::tie(best, best_price) = std::pair(loop, price);
    }
    if (best >= 0) blocks_[best] = scaled(best, 0.5);
    return best >= 0;
  }

  /// Tries every set of the optional cuts.
  bool recut() {
    if (optional_cuts_ == 0) return false;
    const unsigned old = schedule_.cuts;
    unsigned best = old;
    Cost now = evaluate();
    for (unsigned flips = optional_cuts_; flips != 0; flips = (flips - 1) & optional_cuts_) {
      schedule_.cuts = old ^ flips;
      if (const Cost cost = evaluate(); is_better(cost, now)) std::tie(best, now) = std::pair(schedule_.cuts, cost);
    }
    schedule_.cuts = best;
    return best != old;
  }

  bool is_better(const Cost& cost, const Cost& now) const {
    return cost.bytes <= std::max(budget_, now.bytes) && cost.cycles < 0.998 * now.cycles;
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
      if (is_better(cost, now)) {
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

  Cost evaluate() {
    Schedule& schedule = schedule_;
    schedule.stagings[a].cut(schedule.cuts);
    for (Staging& staging : schedule.stagings) staging.shape(blocks_);
    const Index step_blocks = std::max<Index>(schedule.block_count(Role::step), 1);
    schedule.splits = std::min(splits_, step_blocks);

    schedule.writes_in_place = can_write_in_place(schedule);
    schedule.streams = may_stream_ && schedule.writes_in_place;
    const Index tasks = schedule.tasks() * schedule.splits;
    const double own_tasks = real(ceil_div(tasks, threads_));
    const double own_blocks = own_tasks * real(ceil_div(step_blocks, schedule.splits));
    // A loop's last block may be short.
    double filled = 1;
    for (const int loop : movable_) {
      const Index extent = schedule.product.loops[loop].extent;
      filled *= real(round_up(extent, unit(loop))) / real(round_up(round_up(extent, blocks_[loop]), unit(loop)));
    }

    const Arithmetic::Cost arithmetic = arithmetic_.cost();
    constexpr double per_block = 4000;
    constexpr double per_part = 600;
    const double rebuilds = schedule.cuts != 0 || filled < 1 ? own_blocks / 2 : 1;
    const double multiplying = own_blocks * arithmetic.cycles * std::sqrt(filled);
    double cycles =
        multiplying + own_blocks * per_block + rebuilds * (arithmetic.table_bytes / 3 + arithmetic.parts * per_part);
    double bytes = arithmetic.table_bytes;
    double waiting = 0;  // for the blocks that can be fetched ahead
    double lines = 0;
    constexpr double per_streamed_line = 2;
    const auto move = [&](Slot slot, double times) {
      const Staging& staging = schedule.stagings[slot];
      const Box::Cost cost = staging.cost(slot == e ? Box::Far::target : Box::Far::source);
      const double copying = times * cost.moving;
      const double crowded = slot == e ? 0 : multiplying * crowding_penalty(slot);
      bool in_place = schedule.writes_in_place && step_blocks == 1;
      if (slot != e)
        in_place = schedule.in_place[slot] =
            cost.crowding <= 2 && crowded < copying && can_read_in_place(schedule, slot);
      if (slot == e && in_place && schedule.streams) {
        cycles += times * cost.lines * per_streamed_line;
        return;
      }
      cycles += (in_place ? crowded : copying) + times * cost.waiting;
      waiting += (times - 1) * cost.waiting;
      lines += cost.lines * (times - 1) / own_blocks;
      bytes += !in_place ? staging.bytes() : cost.lines * cache_line * (slot == e ? 0.5 : cost.crowding);
    };
    // A block that the next task needs too is staged once.
    const Index row_blocks = schedule.block_count(Role::row);
    const double a_uses = step_blocks == 1 && row_blocks == 1 ? real(schedule.block_count(Role::column)) : 1;
    move(a, std::ceil(own_blocks / a_uses));
    move(b, std::ceil(own_blocks / (step_blocks == 1 ? real(row_blocks) : 1)));
    move(e, own_tasks);
    const double ahead = std::min<double>(lines, lookahead_lines);
    cycles -= 0.8 * std::min(waiting * ahead / std::max(lines, 1.0), multiplying);
    bytes += ahead * cache_line / 2;

    const double sums = schedule.stagings[e].bytes();
    if (!schedule.writes_in_place && !schedule.product.epilogue.terms.empty()) bytes += sums;
    if (schedule.splits > 1) cycles += real(ceil_div(schedule.tasks(), threads_) * schedule.splits) * sums / 4;
    constexpr double waking_threads = 6000;
    return {.bytes = bytes, .cycles = cycles + (tasks > 1 ? waking_threads : 0)};
  }

  /// How much slower the multiplications are on an input in place, whose strides may crowd the first-level cache.
  double crowding_penalty(Slot slot) const {
    const Schedule& schedule = schedule_;
    Index period = 4096;
    for (const Role role : {Role::row, Role::step}) {
      // The fastest loop that leaves the cache line.
      int loop = schedule.last(role);
      if (loop > schedule.first(role) && std::abs(schedule.tensor_stride(slot, loop)) < cache_line) --loop;
      const Index stride = schedule.tensor_stride(slot, loop);
      if (std::abs(stride) >= cache_line && blocks_[loop] > 4) period = std::gcd(period, stride);
    }
    const bool streams = slot == a && schedule.tensor_stride(a, schedule.last(Role::step)) == word_bytes;
    if (streams && schedule.count(Role::column, blocks_) > 2 * schedule.kernels->lanes) return 0;
    return period >= 2048 ? 0.3 : period >= 512 ? 0.15 : streams ? 0 : 0.04;
  }

  Schedule& schedule_;
  Arithmetic arithmetic_;
  std::vector<Index>& blocks_;
  std::vector<int> movable_;
  unsigned optional_cuts_ = 0;
  double budget_;
  Index splits_;
  Index threads_;
  bool may_stream_;
};

}  // namespace

void search(Schedule& schedule, const CpuAlgorithm& algorithm, const Chip& chip) {
  BlockSearch(schedule, algorithm, chip).run();
}

}  // namespace convolt::cpu
