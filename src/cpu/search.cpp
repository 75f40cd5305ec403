// Searches for a schedule's block sizes, and for the windows to cut, with a model of cycles.
#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "cpu/arithmetic.hpp"
#include "cpu/in_place.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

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
      const double crowded = slot == e ? 0 : multiplying * crowding_penalty(schedule, slot);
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
    return {.bytes = bytes, .cycles = cycles + (tasks > 1 ? waking_cycles : 0)};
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
