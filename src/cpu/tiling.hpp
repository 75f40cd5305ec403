// Which rows of a block meet which steps, and the tiles that serve them best.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/product.hpp"

namespace convolt::cpu {

/// Some iterations of a window's row loop, and those of its step loop that lead each of them to an element of A.
struct Piece {
  Index row = 0;  // the first; the others are a divisor apart
  Index rows = 1;
  Index step = 0;  // the first; the others are `WindowLoops::step_pitch` apart
  Index steps = 1;
  Index index = 0;  // along the window, of the first row and step

  friend bool operator==(const Piece&, const Piece&) = default;
};

/// The loops that walk along a window.
struct WindowLoops {
  int row = -1;  // if there is none, it counts as one iteration
  int step = -1;
  Index row_scale = 1;
  Index step_scale = 1;
  Index step_pitch = 1;

  /// Cuts a block into pieces that reach no padding. `start` is the window's index there, before the division.
  void cut(const Window& window, Index start, Index rows, Index steps, std::vector<Piece>& pieces) const;
};

/// How the rows of a piece slide over its steps: those that are `row_pitch` and `step_pitch` apart read A equally far
/// apart.
struct Slide {
  Index rows = 1;
  Index steps = 1;
  Index row_pitch = 1;
  Index step_pitch = 1;

  /// Elements of A from the first that it reads to the last.
  Index reach() const { return (rows - 1) * step_pitch + (steps - 1) * row_pitch + 1; }
  /// Lines of this length that fit in each of the `row_pitch` chains of rows.
  Index lines(const Tile& tile) const { return rows / row_pitch / tile.length; }
};

struct Tiling {
  const Tile* tile = nullptr;
  const Tile* rest = nullptr;  // for the rows that do not fill a tile
  double cycles = 0;
};

/// Picks tiles by a model of their cycles.
class Tiler {
 public:
  Tiler() = default;
  Tiler(const Kernels& kernels, Mode mode, bool pairs) : tiles_(kernels.tiles), mode_(mode), pairs_(pairs) {}

  /// The vectors in the first of some nearly equal panels, or all of them if a tile is that wide.
  Index panel(Index vectors) const {
    if (std::ranges::contains(tiles_, vectors, &Tile::columns)) return vectors;
    return ceil_div(vectors, ceil_div(vectors, tiles_.front().columns));
  }

  Tiling plain(Index columns, Index rows, double steps) const;

  /// For one column. `rows` and `steps` count the other loops. There is no tile if none beats the plain ones.
  Tiling sliding(Index rows, double steps, const Slide& slide) const;

 private:
  double cycles(const Tile& tile, double steps, double taps) const;

  std::span<const Tile> tiles_;
  Mode mode_ = Mode::columns;
  bool pairs_ = false;
};

}  // namespace convolt::cpu
