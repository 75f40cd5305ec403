// Adds up the tiles' cycles over each combination of the windows' pieces.
#include "cpu/arithmetic.hpp"

#include <algorithm>
#include <cmath>

namespace convolt::cpu {

Arithmetic::Arithmetic(const Schedule& schedule) : schedule_(schedule) {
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

Arithmetic::Cost Arithmetic::cost() const {
  Cost total;
  Share whole{.rows = schedule_.count(Role::row, schedule_.blocks),
              .steps = real(schedule_.count(Role::step, schedule_.blocks))};
  add(total, 0, whole);
  return total;
}

void Arithmetic::add(Cost& total, std::size_t window, const Share& share) const {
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

void Arithmetic::add_part(Cost& total, const Share& share) const {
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

}  // namespace convolt::cpu
