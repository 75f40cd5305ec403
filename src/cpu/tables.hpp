// The tables of offsets that lead the micro-kernel through one block.
#pragma once

#include "cpu/schedule.hpp"

namespace convolt::cpu {

/// Where a worker is in the loops.
struct Block {
  std::vector<Index> first;
  std::vector<Index> counts;
  std::array<Index, 4> numbers{};  // by role: which of its blocks this is
};

class Tables {
 public:
  /// Rows that all take the same steps.
  struct Part {
    const Tile* sliding = nullptr;  // if there is one, each row is the first of a line
    Row slide_rows;
    Step slide_steps;
    std::size_t first_row = 0;
    Index rows = 0;
    Index taps = 0;                                  // in all its steps
    std::array<std::size_t, most_taps + 1> steps{};  // see Multiply

    Index step_count() const { return static_cast<Index>(steps.back() - steps.front()); }
  };

  /// `stagings` have the block's shape. Unless that is `reshaped`, the tables of the block before may still serve.
  void update(const Schedule& schedule, std::span<const Staging> stagings, const Block& block, bool reshaped);

  std::span<const Part> parts() const { return parts_; }
  /// Of a row and a step, in all the parts.
  Index products() const { return products_; }
  const Row* rows() const { return rows_.data(); }
  const Step* steps() const { return steps_.data(); }
  /// Bytes from A's first element to where the rows' offsets count from, if it is read in place.
  Index a_origin() const { return a_origin_; }

 private:
  template <class Offsets>
  struct Run {
    Index count = 1;
    Offsets stride;
  };

  template <class Offsets>
  static void tabulate(std::vector<Offsets>& table, Offsets first, std::span<const Run<Offsets>> runs);
  Index along(std::size_t window, Index indices) const;
  void add_parts(std::size_t window, Row row, Step step);
  void add_plain(Row row, Step step);
  void add_sliding(Row row, Step step);
  void add_rows(Part part, Row row);

  const Schedule* schedule_ = nullptr;
  const Staging* a_ = nullptr;
  Index a_origin_ = 0;
  Index products_ = 0;
  bool slides_ = false;
  std::array<std::vector<Piece>, max_windows> pieces_;
  std::vector<Piece> next_pieces_;
  std::vector<Run<Row>> row_runs_;  // for each loop, and one to spare
  std::vector<Run<Step>> step_runs_;
  std::vector<Run<Row>> whole_rows_;  // the same, before any cut
  std::vector<Run<Step>> whole_steps_;
  std::vector<Part> parts_;
  std::vector<Row> rows_;
  std::vector<Step> steps_;
};

}  // namespace convolt::cpu
