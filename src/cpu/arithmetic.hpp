// What the multiplications of one block cost, without building its tables.
#pragma once

#include "cpu/schedule.hpp"

namespace convolt::cpu {

/// The pieces of each cut window are sorted into two kinds, long and short, and averaged.
class Arithmetic {
 public:
  struct Cost {
    double cycles = 0;
    double parts = 0;
    double table_bytes = 0;
  };

  explicit Arithmetic(const Schedule& schedule);

  /// For the schedule's present blocks and cuts.
  Cost cost() const;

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

  void add(Cost& total, std::size_t window, const Share& share) const;
  void add_part(Cost& total, const Share& share) const;

  const Schedule& schedule_;
  std::array<std::array<Kind, 2>, max_windows> kinds_{};
};

}  // namespace convolt::cpu
