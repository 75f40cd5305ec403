// Runs a schedule: each thread stages the blocks of its tasks, multiplies them, and finishes the sums.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "cpu/tables.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

float* as_floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

template <class Value>
Value& kept() {
  thread_local Value value;
  return value;
}

/// Shares out the lines that one tile is to fetch ahead, in bursts short enough not to be dropped.
void spread_prefetches(Multiply& task, Index steps, double lines) {
  constexpr double burst = 8;
  steps = std::max<Index>(steps, 1);
  task.stint = ceil_div(steps, std::clamp<Index>(std::llround(lines / burst), 1, steps));
  task.prefetches = static_cast<Index>(std::ceil(lines / real(ceil_div(steps, task.stint))));
}

struct Call {
  Tile::Function multiply;
  Multiply task;
};

class Worker {
 public:
  Worker(const Schedule& schedule, const Bindings& bindings)
      : schedule_(schedule),
        product_(schedule.product),
        kernels_(*schedule.kernels),
        bindings_(bindings),
        stagings_(schedule.stagings),
        block_{schedule.blocks, schedule.blocks},
        next_(block_),
        shaped_(schedule.blocks.size()),
        streams_(schedule.streams && reinterpret_cast<std::uintptr_t>(tensor(e)) % cache_line == 0) {
    const auto room = [&](Slot slot) { return stagings_[slot].room(); };
    const Index a_room = schedule.in_place[a] ? 0 : room(a);
    const Index b_room = schedule.in_place[b] ? 0 : room(b);
    a_ = scratch(a_room + b_room + 2 * room(e));
    b_ = a_ + a_room;
    sums_ = b_ + b_room;
    term_ = sums_ + room(e);
  }

  /// Sums one split of a task, and finishes it if there is no other. Tasks are numbered within splits.
  void accumulate(Index number) {
    const Index tasks = schedule_.tasks();
    const Index blocks = schedule_.block_count(Role::step);
    const auto first_step = [&](Index split) { return blocks * split / schedule_.splits; };
    const Index task = number % tasks;
    const Index split = number / tasks;
    const Index begin = first_step(split);
    const Index end = first_step(split + 1);
    select_task(block_, task);
    for (Index step = begin; step < end; ++step) {
      select(block_, Role::step, step);
      const bool reshaped = reshape();
      tables_.update(schedule_, stagings_, block_, reshaped);
      stage_inputs();

      const bool last = step + 1 == end;
      runs_.clear();
      lines_left_ = lookahead_lines;
      if (last && !schedule_.writes_in_place && schedule_.splits == 1) {
        for (int slot = e; slot < std::ssize(stagings_); ++slot) list_runs(slot, block_);
      }
      if (!last || number + 1 < tasks * schedule_.splits) {
        select_task(next_, last ? (number + 1) % tasks : task);
        select(next_, Role::step, last ? first_step((number + 1) / tasks) : step + 1);
        look_ahead(blocks);
      }
      multiply(step == begin, last && schedule_.writes_in_place);
    }
    if (schedule_.writes_in_place) return;
    if (blocks == 0) {
      reshape();
      std::memset(sums_, 0, sum_bytes());
    }
    if (schedule_.splits == 1) return finish();
    std::memcpy(partial(task, split), sums_, sum_bytes());
  }

  void gather_splits(Index task) {
    select_task(block_, task);
    reshape();
    std::memcpy(sums_, partial(task, 0), sum_bytes());
    for (Index split = 1; split < schedule_.splits; ++split) {
      kernels_.combine(as_floats(sums_), as_floats(partial(task, split)), sum_count(), Combine::add, 1);
    }
    finish();
  }

 private:
  std::size_t sum_bytes() const { return static_cast<std::size_t>(stagings_[e].bytes()); }
  Index sum_count() const { return static_cast<Index>(sum_bytes()) / word_bytes; }

  std::byte* partial(Index task, Index split) const {
    const Index size = schedule_.stagings[e].room();
    return static_cast<std::byte*>(bindings_.workspace) + (task * schedule_.splits + split) * size;
  }

  std::byte* tensor(int slot) const {
    const ProductTensor& tensor = product_.tensors[slot];
    return static_cast<std::byte*>(bindings_[{tensor.operand, tensor.offset * size_of(tensor.dtype)}]);
  }

  /// Of the block, in a tensor that has no window.
  std::byte* first_element(Slot slot) const {
    std::byte* start = tensor(slot);
    for (int loop = 0; loop < std::ssize(block_.first); ++loop)
      start += block_.first[loop] * schedule_.tensor_stride(slot, loop);
    return start;
  }

  /// Moves a role's loops to one of their blocks, and returns what is left of the index.
  Index select(Block& block, Role role, Index index) const {
    Index& number = block.numbers[static_cast<int>(role)];
    number = index;
    Index blocks = 1;
    for (int loop = schedule_.last(role); loop >= schedule_.first(role); --loop) {
      const Index extent = product_.loops[loop].extent;
      const Index size = schedule_.blocks[loop];
      const Index parts = ceil_div(extent, size);
      block.first[loop] = index % parts * size;
      block.counts[loop] = std::min(size, extent - block.first[loop]);
      index /= parts;
      blocks *= parts;
    }
    number %= blocks;
    return index;
  }

  /// Rows change fastest, so that one staging of B serves many tasks.
  void select_task(Block& block, Index task) const {
    select(block, Role::group, select(block, Role::column, select(block, Role::row, task)));
  }

  bool reshape() {
    if (shaped_ == block_.counts) return false;
    shaped_ = block_.counts;
    for (Staging& staging : stagings_) staging.shape(shaped_);
    return true;
  }

  /// What tells one block of an input from another.
  static std::array<Index, 4> key(Slot slot, const Block& block) {
    std::array numbers = block.numbers;
    numbers[static_cast<int>(slot == a ? Role::column : Role::row)] = 0;
    return numbers;
  }

  void stage_inputs() {
    const auto is_new = [&](Slot slot) { return std::exchange(staged_[slot], key(slot, block_)) != key(slot, block_); };
    if (is_new(a) && !schedule_.in_place[a]) stagings_[a].read(tensor(a), block_.first, a_);
    if (!is_new(b)) return;
    if (!schedule_.in_place[b]) stagings_[b].read(tensor(b), block_.first, b_);
    if (schedule_.writes_in_place && stagings_.size() > first_d) stage_bias();
  }

  void list_runs(int slot, const Block& block) {
    schedule_.stagings[slot].list_runs(tensor(slot), block.first, lines_left_, runs_);
  }

  void look_ahead(Index step_blocks) {
    for (const Slot slot : {a, b}) {
      if (key(slot, next_) != staged_[slot]) list_runs(slot, next_);
    }
    if (schedule_.writes_in_place && !streams_ && next_.numbers[static_cast<int>(Role::step)] + 1 == step_blocks)
      list_runs(e, next_);
  }

  /// One row of it: the micro-kernel adds that to every row.
  void stage_bias() {
    std::vector<Index> one_row = block_.counts;
    std::fill(one_row.begin() + schedule_.first(Role::row), one_row.end(), 1);
    bias_ = stagings_[first_d];
    bias_.shape(one_row);
    bias_.read(tensor(first_d), block_.first, term_);
  }

  void multiply(bool from_zero, bool to_tensor) {
    const bool biased = to_tensor && stagings_.size() > first_d;
    const Staging& addends = biased ? bias_ : stagings_[e];
    const auto per_vector = [&](Role role) {
      const int loop = schedule_.last(role);
      const Index count = schedule_.per_vector(role);
      const bool has_lanes = count > 1;
      const auto staged = [&](Index stride) { return has_lanes ? count * word_bytes : stride; };
      const auto input = [&](Slot slot) {
        return schedule_.in_place[slot] ? count * schedule_.tensor_stride(slot, loop)
                                        : staged(stagings_[slot].stride(loop));
      };
      return Multiply::Strides{
          .a = input(a),
          .b = has_lanes && schedule_.mode == Mode::rows ? 0 : input(b),
          .addend = staged(addends.stride(loop)),
          .out = to_tensor ? count * schedule_.tensor_stride(e, loop) : staged(stagings_[e].stride(loop))};
    };
    const Index columns = schedule_.count(Role::column, block_.counts);
    const Index groups = schedule_.count(Role::group, block_.counts);
    Lookahead lookahead{.next = runs_.data(), .end = runs_.data() + runs_.size()};
    Multiply task{.a = schedule_.in_place[a] ? tensor(a) + tables_.a_origin() : a_,
                  .b = schedule_.in_place[b] ? first_element(b) : b_,
                  .addend = biased      ? term_
                            : from_zero ? nullptr
                                        : sums_,
                  .out = to_tensor ? first_element(e) : sums_,
                  .format = to_tensor ? format_of(product_.tensors[e].dtype) : Format::word,
                  .streams = to_tensor && streams_,
                  .out_row = to_tensor ? &Row::e : &Row::sum,
                  .addend_mask = biased ? 0 : -1,
                  .column = per_vector(Role::column),
                  .repeats = ceil_div(groups, schedule_.per_vector(Role::group)),
                  .repeat = per_vector(Role::group),
                  .lookahead = &lookahead,
                  .picks = schedule_.picks.data(),
                  .pick_mask = schedule_.picked_bytes() - 1};
    const bool along_columns = schedule_.along_columns();
    const auto last_lanes = static_cast<int>(((along_columns ? columns : groups) - 1) % kernels_.lanes + 1);
    const Index vectors = ceil_div(columns, schedule_.per_vector(Role::column));
    const double pace =
        1.1 * real(lookahead_lines - lines_left_) / real(vectors * task.repeats * tables_.products() + 1);
    for (Index left = vectors; left > 0;) {
      const Index panel = schedule_.tiler.panel(left);
      left -= panel;
      task.last_lanes = to_tensor && (left == 0 || !along_columns) ? last_lanes : kernels_.lanes;
      calls_.clear();
      for (const Tables::Part& part : tables_.parts()) list_calls(task, part, panel, pace);
      const Index together = schedule_.groups_together(task.repeats);
      for (Index first = 0; first < task.repeats; first += together) {
        for (const Call& call : calls_) call.multiply(call.task, first, std::min(first + together, task.repeats));
      }
      task.b += panel * task.column.b;
      task.out += panel * task.column.out;
      if (task.addend != nullptr) task.addend += panel * task.column.addend;
    }
    if (task.streams) kernels_.flush();
  }

  /// `pace` is the lines to fetch ahead for each product of two vectors.
  void list_calls(Multiply& task, const Tables::Part& part, Index columns, double pace) {
    const auto run = [&](const Tile& tile, std::span<const Row> rows) {
      task.rows = rows;
      spread_prefetches(task, part.step_count(), pace * real(part.taps * tile.lines * tile.length * tile.columns));
      if (!rows.empty())
        calls_.push_back(
            {tile.multiply[static_cast<int>(schedule_.mode)][static_cast<int>(schedule_.factors())], task});
    };
    const std::span rows(tables_.rows() + part.first_row, part.rows);
    std::ranges::transform(part.steps, task.steps.begin(), [&](std::size_t step) { return tables_.steps() + step; });
    if (part.sliding != nullptr) {
      const Row& stride = part.slide_rows;
      task.slide = {stride.a, part.slide_steps.b, stride.sum & task.addend_mask, stride.*task.out_row};
      return run(*part.sliding, rows);
    }
    const Tiling tiling = schedule_.tiler.plain(columns, part.rows, real(part.step_count()));
    const Index rest = tiling.rest == tiling.tile ? 0 : part.rows % tiling.tile->lines;
    run(*tiling.tile, rows.first(part.rows - rest));
    run(*tiling.rest, rows.last(rest));
  }

  void finish() {
    const Epilogue& epilogue = product_.epilogue;
    float* sums = as_floats(sums_);
    if (epilogue.alpha != 1) kernels_.scale(sums, sum_count(), epilogue.alpha);
    for (int slot = first_d; const Term& term : epilogue.terms) {
      stagings_[slot].read(tensor(slot), block_.first, term_);
      kernels_.combine(sums, as_floats(term_), sum_count(), term.combine, term.coefficient);
      ++slot;
    }
    if (epilogue.activation.kind != Activation::identity) kernels_.activate(sums, sum_count(), epilogue.activation);
    stagings_[e].write(sums_, block_.first, tensor(e));
  }

  const Schedule& schedule_;
  const Product& product_;
  const Kernels& kernels_;
  const Bindings& bindings_;

  // The block in hand.
  std::vector<Staging> stagings_;
  Staging bias_;
  Block block_;
  Block next_;
  Index lines_left_ = 0;                                      // that may yet be fetched ahead
  std::vector<Index> shaped_;                                 // the counts that the stagings have
  std::array<std::array<Index, 4>, 2> staged_{{{-1}, {-1}}};  // the keys of A and B

  bool streams_;

  // These keep their memory from one run to the next.
  std::vector<Call>& calls_ = kept<std::vector<Call>>();
  Tables& tables_ = kept<Tables>();
  std::vector<Lookahead::Run>& runs_ = kept<std::vector<Lookahead::Run>>();

  // In the scratch memory.
  std::byte* a_;
  std::byte* b_;
  std::byte* sums_;
  std::byte* term_;
};

}  // namespace

void run(const Schedule& schedule, const Bindings& bindings) {
  share_out(schedule.tasks() * schedule.splits, [&](Tasks& tasks) {
    Worker worker(schedule, bindings);
    while (const auto task = tasks.take()) worker.accumulate(*task);
  });
  if (schedule.splits == 1) return;
  share_out(schedule.tasks(), [&](Tasks& tasks) {
    Worker worker(schedule, bindings);
    while (const auto task = tasks.take()) worker.gather_splits(*task);
  });
}

}  // namespace convolt::cpu
