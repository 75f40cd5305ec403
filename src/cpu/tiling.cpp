// Cuts windows at their padding, and prices tiles.
#include "cpu/tiling.hpp"

#include <algorithm>

namespace convolt::cpu {

void WindowLoops::cut(const Window& window, Index start, Index rows, Index steps, std::vector<Piece>& pieces) const {
  const Index divisor = window.divisor;
  const Index limit = window.size * divisor;
  const Index row_jump = divisor * row_scale;
  const Index step_jump = step_pitch * step_scale;
  for (Index phase = 0; phase < std::min(divisor, rows); ++phase) {
    const auto place = [&](Index row, Index step) { return start + row * row_scale + step * step_scale; };
    const Index tried = std::min(step_pitch, steps);
    Index aligned = 0;
    while (aligned < tried && place(phase, aligned) % divisor != 0) ++aligned;
    const Index total = aligned < tried ? ceil_div(steps - aligned, step_pitch) : 0;

    for (Index row = phase; row < rows;) {
      // A piece ends where one of its steps crosses either edge.
      const Index low = place(row, aligned);
      Index count = ceil_div(rows - row, divisor);
      const auto steps_before = [&](Index edge) {
        const Index before = std::clamp<Index>(ceil_div(edge - low, step_jump), 0, total);
        if (before > 0) count = std::min(count, ceil_div(edge - low - (before - 1) * step_jump, row_jump));
        return before;
      };
      const Index begin = steps_before(0);
      const Index end = steps_before(limit);
      pieces.push_back({row, count, aligned + begin * step_pitch, end - begin, (low + begin * step_jump) / divisor});
      row += count * divisor;
    }
  }
}

double Tiler::cycles(const Tile& tile, double steps, double taps) const {
  // By mode. Vectors along rows straddle cache lines; a merged one is permuted.
  static constexpr std::array per_fetch_of_a{0.15, 0.45, 0.9, 0.6};
  const double sums = tile.lines * tile.length * tile.columns;
  const double of_a = tile.lines * (tile.length + taps - (mode_ == Mode::merged ? 0 : 1));
  const double of_b = tile.columns * taps;
  const double issue =
      std::max(sums / 2, pairs_ ? 6.0 : 4.0) * taps + of_a * per_fetch_of_a[static_cast<int>(mode_)] + 0.3 * of_b;
  const double streaming = mode_ == Mode::rows ? 0 : 2.2 * of_b;  // from the second-level cache
  return steps * std::max({issue, 0.75 * (of_a + of_b), streaming}) + 40 + 1.5 * sums;
}

Tiling Tiler::plain(Index columns, Index rows, double steps) const {
  Tiling best;
  const auto fits = [&](const Tile& tile) { return tile.columns == columns && tile.length == 1; };
  for (auto tile = std::ranges::find_if(tiles_, fits), rest = tile; rest != tiles_.end() && fits(*rest); ++rest) {
    const double total = real(rows / tile->lines) * cycles(*tile, steps, 1) +
                         real(ceil_div(rows % tile->lines, rest->lines)) * cycles(*rest, steps, 1);
    if (best.tile == nullptr || total < best.cycles) best = {&*tile, &*rest, total};
  }
  return best;
}

Tiling Tiler::sliding(Index rows, double steps, const Slide& slide) const {
  const double all_steps = steps * real(slide.steps);
  Tiling best{.cycles = plain(1, rows * slide.rows, all_steps).cycles};
  if (slide.steps <= slide.step_pitch) return best;
  const auto chunks = real(slide.step_pitch * ceil_div(ceil_div(slide.steps, slide.step_pitch), most_taps));
  for (const Tile& tile : tiles_) {
    const Index lines = slide.lines(tile) * slide.row_pitch;
    if (tile.length == 1 || lines == 0) continue;
    const double total =
        real(ceil_div(rows * lines, tile.lines)) * cycles(tile, steps * chunks, real(slide.steps) / chunks) +
        plain(1, rows * (slide.rows - lines * tile.length), all_steps).cycles;
    if (total < best.cycles) best = {.tile = &tile, .cycles = total};
  }
  return best;
}

}  // namespace convolt::cpu
