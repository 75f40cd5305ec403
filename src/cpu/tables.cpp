// Takes each combination of the windows' pieces as a part, and lists its rows and its steps.
#include "cpu/tables.hpp"

#include <algorithm>
#include <utility>

namespace convolt::cpu {
namespace {

Row operator+(const Row& left, const Row& right) { return {left.a + right.a, left.sum + right.sum, left.e + right.e}; }
Row operator*(const Row& row, Index count) { return {row.a * count, row.sum * count, row.e * count}; }
Step step_of(Index a, Index b) { return {static_cast<std::int32_t>(a), static_cast<std::int32_t>(b)}; }
Step operator+(Step left, Step right) { return {left.a + right.a, left.b + right.b}; }
Step operator*(Step step, Index count) { return step_of(step.a * count, step.b * count); }

Index product_of_counts(const auto& runs) {
  Index total = 1;
  for (const auto& run : runs) total *= run.count;
  return total;
}

}  // namespace

/// The runs are slowest first.
template <class Offsets>
void Tables::tabulate(std::vector<Offsets>& table, Offsets first, std::span<const Run<Offsets>> runs) {
  const Index total = product_of_counts(runs);
  if (total == 0) return;
  table.resize(table.size() + total);
  Offsets* entries = &table.back() + 1 - total;
  entries[0] = first;
  Index size = 1;
  for (auto run = runs.rbegin(); run != runs.rend(); size *= run++->count) {
    Offsets shift{};
    for (Index copy = 1; copy < run->count; ++copy) {
      shift = shift + run->stride;
      for (Index entry = 0; entry < size; ++entry) entries[copy * size + entry] = entries[entry] + shift;
    }
  }
}

Index Tables::along(std::size_t window, Index indices) const {
  if (!schedule_->in_place[a]) return a_->along(static_cast<int>(window), indices);
  const Product& product = schedule_->product;
  return indices * product.windows[window].stride * size_of(product.tensors[a].dtype);
}

void Tables::update(const Schedule& schedule, std::span<const Staging> stagings, const Block& block, bool reshaped) {
  schedule_ = &schedule;
  a_ = &stagings[a];
  const Product& product = schedule.product;
  const auto count = [&](int loop) { return loop < 0 ? 1 : block.counts[loop]; };
  bool changed = reshaped;
  a_origin_ = 0;
  for (std::size_t window = 0; window < product.windows.size(); ++window) {
    const WindowLoops& loops = schedule.windows[window];
    const Index first_held = a_->window_start(static_cast<int>(window), block.first);
    next_pieces_.clear();
    if (schedule.is_cut(window)) {
      Index start = product.windows[window].origin;
      if (loops.row >= 0) start += block.first[loops.row] * loops.row_scale;
      if (loops.step >= 0) start += block.first[loops.step] * loops.step_scale;
      loops.cut(product.windows[window], start, count(loops.row), count(loops.step), next_pieces_);
      for (Piece& piece : next_pieces_) piece.index = piece.steps == 0 ? 0 : piece.index - first_held;
    } else {
      next_pieces_.push_back({.rows = count(loops.row), .steps = count(loops.step)});
    }
    if (schedule.in_place[a]) a_origin_ += along(window, first_held);
    changed = changed || next_pieces_ != pieces_[window];
    pieces_[window].swap(next_pieces_);
  }
  for (int loop = 0; loop < std::ssize(product.loops); ++loop) {
    if (product.loops[loop].window < 0) a_origin_ += block.first[loop] * schedule.tensor_stride(a, loop);
  }
  if (!changed) return;

  whole_rows_.assign(product.loops.size() + 1, {});
  whole_steps_.assign(product.loops.size() + 1, {});
  for (int loop = schedule.first(Role::row); loop <= schedule.last(Role::step); ++loop) {
    const Index in_a = schedule.in_place[a] ? schedule.tensor_stride(a, loop) : a_->stride(loop);
    if (product.loops[loop].role == Role::row) {
      whole_rows_[loop] = {count(loop), {in_a, stagings[e].stride(loop), schedule.tensor_stride(e, loop)}};
    } else {
      whole_steps_[loop] = {count(loop), step_of(in_a, schedule.in_place[b] ? schedule.tensor_stride(b, loop)
                                                                            : stagings[b].stride(loop))};
    }
  }
  row_runs_ = whole_rows_;
  step_runs_ = whole_steps_;
  slides_ = schedule.slides(block.counts);
  products_ = 0;
  parts_.clear();
  rows_.clear();
  steps_.clear();
  add_parts(0, {}, {});
}

void Tables::add_parts(std::size_t window, Row row, Step step) {
  if (window == schedule_->windows.size()) return slides_ ? add_sliding(row, step) : add_plain(row, step);
  const WindowLoops& loops = schedule_->windows[window];
  const Index divisor = schedule_->product.windows[window].divisor;
  const std::size_t spare = row_runs_.size() - 1;
  const std::size_t row_loop = loops.row < 0 ? spare : loops.row;
  const std::size_t step_loop = loops.step < 0 ? spare : loops.step;
  Row row_stride = whole_rows_[row_loop].stride;
  Step step_stride = whole_steps_[step_loop].stride;
  row_stride.a = step_stride.a = 0;
  const Index spare_steps = step_runs_[spare].count;
  for (const Piece& piece : pieces_[window]) {
    row_runs_[row_loop] = {piece.rows, row_stride * divisor + Row{.a = along(window, loops.row_scale)}};
    step_runs_[step_loop] = {
        piece.steps * (loops.step < 0 ? spare_steps : 1),
        step_stride * loops.step_pitch + step_of(along(window, loops.step_scale * loops.step_pitch / divisor), 0)};
    add_parts(window + 1, row + row_stride * piece.row + Row{.a = along(window, piece.index)},
              step + step_stride * piece.step);
  }
  step_runs_[spare].count = spare_steps;
}

/// A tile may run past the last row, where it finds copies of it.
void Tables::add_rows(Part part, Row row) {
  part.first_row = rows_.size();
  tabulate<Row>(rows_, row, row_runs_);
  part.rows = static_cast<Index>(rows_.size() - part.first_row);
  if (part.rows == 0) return;
  rows_.insert(rows_.end(), most_lines - 1, Row(rows_.back()));
  for (int taps = 1; taps <= most_taps; ++taps)
    part.taps += taps * static_cast<Index>(part.steps[taps] - part.steps[taps - 1]);
  products_ += part.rows * (part.sliding != nullptr ? part.sliding->length : 1) * part.taps;
  parts_.push_back(part);
}

void Tables::add_plain(Row row, Step step) {
  Part part{.steps = {steps_.size()}};
  tabulate<Step>(steps_, step, step_runs_);
  std::fill(part.steps.begin() + 1, part.steps.end(), steps_.size());
  add_rows(part, row);
}

void Tables::add_sliding(Row row, Step step) {
  const WindowLoops& loops = schedule_->windows[schedule_->sliding];
  const Run<Row> rows = std::exchange(row_runs_[loops.row], {});
  const Run<Step> steps = std::exchange(step_runs_[loops.step], {});
  const Slide slide = schedule_->slide(schedule_->sliding, rows.count, steps.count);
  const auto other_steps = static_cast<double>(product_of_counts(step_runs_));
  Index covered = 0;
  if (const Tile* tile = schedule_->tiler.sliding(product_of_counts(row_runs_), other_steps, slide).tile) {
    Part part{tile, rows.stride * slide.row_pitch, steps.stride * slide.step_pitch};
    // Each chain of taps is cut into chunks of two neighbouring sizes. The other loops go inside the chunks.
    for (Index taps = 1; taps <= most_taps; ++taps) {
      part.steps[taps - 1] = steps_.size();
      for (Index chain = 0; chain < slide.step_pitch; ++chain) {
        const Index length = ceil_div(slide.steps - chain, slide.step_pitch);
        const Index chunks = ceil_div(length, most_taps);
        const Index shorter = length / chunks;
        const Index longer_chunks = length % chunks;
        if (taps != shorter && taps != shorter + 1) continue;
        const Index skipped = taps == shorter ? longer_chunks * (shorter + 1) : 0;
        step_runs_[loops.step] = {taps == shorter ? chunks - longer_chunks : longer_chunks, part.slide_steps * taps};
        tabulate<Step>(steps_, step + steps.stride * chain + part.slide_steps * skipped, step_runs_);
      }
    }
    part.steps.back() = steps_.size();
    // One strip is finished before the next, since neighbouring lines share most of their A. The first loop is a group.
    row_runs_.front() = {slide.lines(*tile), part.slide_rows * tile->length};
    row_runs_[loops.row] = {slide.row_pitch, rows.stride};
    add_rows(part, row);
    row_runs_.front() = {};
    covered = slide.lines(*tile) * tile->length * slide.row_pitch;
  }
  step_runs_[loops.step] = steps;
  row_runs_[loops.row] = {rows.count - covered, rows.stride};
  if (covered < rows.count) add_plain(row + rows.stride * covered, step);
  row_runs_[loops.row] = rows;
}

}  // namespace convolt::cpu
