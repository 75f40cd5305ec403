// Runs a schedule: each thread stages the blocks of its tasks, multiplies them, and finishes the sums.
#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/schedule.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

constexpr Index tallest_tile = 12;

float* as_floats(std::byte* bytes) { return reinterpret_cast<float*>(bytes); }

class Worker {
 public:
  Worker(const Schedule& schedule, const Bindings& bindings)
      : schedule_(schedule),
        product_(schedule.product),
        kernels_(*schedule.kernels),
        bindings_(bindings),
        stagings_(schedule.stagings),
        first_(schedule.blocks.size()),
        counts_(schedule.blocks) {
    const auto room = [&](Slot slot) { return stagings_[slot].room(); };
    const Index rows = schedule.count(Role::row, counts_) + tallest_tile;
    const Index entries = 3 * rows + schedule.count(Role::step, counts_);
    a_ = scratch(room(a) + room(b) + 2 * room(e) + entries * sizeof(Index));
    b_ = a_ + room(a);
    sums_ = b_ + room(b);
    term_ = sums_ + room(e);
    a_rows_ = reinterpret_cast<Index*>(term_ + room(e));
    sum_rows_ = a_rows_ + rows;
    e_rows_ = sum_rows_ + rows;
    steps_ = e_rows_ + rows;
  }

  /// Sums one split of a task, and finishes it if there is no other.
  void accumulate(Index task, Index split) {
    select_task(task);
    const Index blocks = schedule_.block_count(Role::step);
    const Index begin = blocks * split / schedule_.splits;
    const Index end = blocks * (split + 1) / schedule_.splits;
    for (Index block = begin; block < end; ++block) {
      select(Role::step, block);
      reshape();
      stage_inputs();
      multiply(block == begin, block + 1 == end && schedule_.writes_in_place);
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
    select_task(task);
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

  /// The block's first element, in a tensor that has no window.
  std::byte* in_place(int slot) const {
    std::byte* start = tensor(slot);
    for (int loop = 0; loop < std::ssize(first_); ++loop) start += first_[loop] * schedule_.tensor_stride(slot, loop);
    return start;
  }

  /// Moves a role's loops to one of their blocks, and returns what is left of the index.
  Index select(Role role, Index index) {
    Index& chosen = chosen_[static_cast<int>(role)];
    chosen = 0;
    for (int loop = schedule_.last(role); loop >= schedule_.first(role); --loop) {
      const Index extent = product_.loops[loop].extent;
      const Index block = schedule_.blocks[loop];
      const Index parts = ceil_div(extent, block);
      first_[loop] = index % parts * block;
      chosen = chosen * parts + index % parts;
      index /= parts;
      const Index count = std::min(block, extent - first_[loop]);
      reshaped_ = reshaped_ || count != counts_[loop];
      counts_[loop] = count;
    }
    return index;
  }

  /// Rows change fastest, so that one staging of B serves many tasks.
  void select_task(Index task) { select(Role::group, select(Role::column, select(Role::row, task))); }

  /// Writes the offset of each iteration of a role's loops.
  Index* tabulate(Index* table, Role role, const auto& stride_of) const {
    Index size = 1;
    table[0] = 0;
    for (int loop = schedule_.last(role); loop >= schedule_.first(role); --loop) {
      const Index stride = stride_of(loop);
      const Index total = size * counts_[loop];
      for (Index entry = size; entry < total; ++entry) table[entry] = table[entry - size] + stride;
      size = total;
    }
    return table + size;
  }

  Index a_stride(int loop) const {
    return schedule_.reads_in_place ? schedule_.tensor_stride(a, loop) : stagings_[a].stride(loop);
  }

  void reshape() {
    if (!std::exchange(reshaped_, false)) return;
    for (Staging& staging : stagings_) staging.shape(counts_);
    const auto in_a = [&](int loop) { return a_stride(loop); };
    std::fill_n(tabulate(a_rows_, Role::row, in_a), tallest_tile, 0);
    tabulate(steps_, Role::step, in_a);
    tabulate(sum_rows_, Role::row, [&](int loop) { return stagings_[e].stride(loop); });
    tabulate(e_rows_, Role::row, [&](int loop) { return schedule_.tensor_stride(e, loop); });
  }

  void stage_inputs() {
    const auto [group, column, row, step] = chosen_;
    if (const std::array key{group, row, step}; !schedule_.reads_in_place && std::exchange(staged_a_, key) != key) {
      stagings_[a].read(tensor(a), first_, a_);
    }
    if (const std::array key{group, column, step}; std::exchange(staged_b_, key) != key) {
      stagings_[b].read(tensor(b), first_, b_);
      if (schedule_.writes_in_place && stagings_.size() > first_d) stage_bias();
    }
  }

  /// One row of it: the micro-kernel adds that to every row.
  void stage_bias() {
    std::vector<Index> one_row = counts_;
    std::fill(one_row.begin() + schedule_.first(Role::row), one_row.end(), 1);
    bias_ = stagings_[first_d];
    bias_.shape(one_row);
    bias_.read(tensor(first_d), first_, term_);
  }

  void multiply(bool from_zero, bool to_tensor) {
    const bool biased = to_tensor && stagings_.size() > first_d;
    const Staging& addends = biased ? bias_ : stagings_[e];
    const auto per_vector = [&](Role role) {
      const int loop = schedule_.last(role);
      const Index count = schedule_.per_vector(role);
      const bool has_lanes = count > 1;
      const auto staged = [&](Index stride) { return has_lanes ? count * word_bytes : stride; };
      return Multiply::Strides{
          .a = staged(a_stride(loop)),
          .b = has_lanes && schedule_.lanes == Lanes::rows ? 0 : staged(stagings_[b].stride(loop)),
          .addend = staged(addends.stride(loop)),
          .out = to_tensor ? count * schedule_.tensor_stride(e, loop) : staged(stagings_[e].stride(loop))};
    };
    const Index columns = schedule_.count(Role::column, counts_);
    const Index groups = schedule_.count(Role::group, counts_);
    Multiply task{.a = schedule_.reads_in_place ? in_place(a) : a_,
                  .b = b_,
                  .addend = biased      ? term_
                            : from_zero ? nullptr
                                        : sums_,
                  .out = to_tensor ? in_place(e) : sums_,
                  .format = to_tensor ? format_of(product_.tensors[e].dtype) : Format::word,
                  .rows = a_rows_,
                  .out_rows = to_tensor ? e_rows_ : sum_rows_,
                  .steps = steps_,
                  .row_count = schedule_.count(Role::row, counts_),
                  .step_count = schedule_.count(Role::step, counts_),
                  .b_step = stagings_[b].stride(schedule_.last(Role::step)),
                  .addend_row = biased ? 0 : addends.stride(schedule_.last(Role::row)),
                  .column = per_vector(Role::column),
                  .repeats = ceil_div(groups, schedule_.per_vector(Role::group)),
                  .repeat = per_vector(Role::group)};
    const bool along_columns = schedule_.lanes == Lanes::columns;
    const auto last_lanes = static_cast<int>(((along_columns ? columns : groups) - 1) % kernels_.lanes + 1);
    for (Index left = ceil_div(columns, schedule_.per_vector(Role::column)); left > 0;) {
      const Tile& tile = *schedule_.panel(left, task.row_count).tile;
      left -= tile.columns;
      task.last_lanes = to_tensor && (left == 0 || !along_columns) ? last_lanes : kernels_.lanes;
      tile.multiply[static_cast<int>(schedule_.lanes)][schedule_.paired < 0 ? 0 : 1](task);
      task.b += tile.columns * task.column.b;
      task.out += tile.columns * task.column.out;
      if (task.addend != nullptr) task.addend += tile.columns * task.column.addend;
    }
  }

  void finish() {
    const Epilogue& epilogue = product_.epilogue;
    float* sums = as_floats(sums_);
    if (epilogue.alpha != 1) kernels_.scale(sums, sum_count(), epilogue.alpha);
    for (int slot = first_d; const Term& term : epilogue.terms) {
      stagings_[slot].read(tensor(slot), first_, term_);
      kernels_.combine(sums, as_floats(term_), sum_count(), term.combine, term.coefficient);
      ++slot;
    }
    if (epilogue.activation.kind != Activation::identity) kernels_.activate(sums, sum_count(), epilogue.activation);
    stagings_[e].write(sums_, first_, tensor(e));
  }

  const Schedule& schedule_;
  const Product& product_;
  const Kernels& kernels_;
  const Bindings& bindings_;

  // The block in hand.
  std::vector<Staging> stagings_;
  Staging bias_;
  std::vector<Index> first_;
  std::vector<Index> counts_;
  std::array<Index, 4> chosen_{};  // by role
  std::array<Index, 3> staged_a_{-1};
  std::array<Index, 3> staged_b_{-1};
  bool reshaped_ = true;

  // In the scratch memory.
  std::byte* a_;
  std::byte* b_;
  std::byte* sums_;
  std::byte* term_;
  Index* a_rows_;
  Index* sum_rows_;
  Index* e_rows_;
  Index* steps_;
};

}  // namespace

void run(const Schedule& schedule, const Bindings& bindings) {
  const Index tasks = schedule.tasks();
  share_out(tasks * schedule.splits, [&](Index begin, Index end) {
    Worker worker(schedule, bindings);
    for (Index index = begin; index < end; ++index) worker.accumulate(index % tasks, index / tasks);
  });
  if (schedule.splits == 1) return;
  share_out(tasks, [&](Index begin, Index end) {
    Worker worker(schedule, bindings);
    for (Index task = begin; task < end; ++task) worker.gather_splits(task);
  });
}

}  // namespace convolt::cpu
