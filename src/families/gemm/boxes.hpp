// Chooses the box of indices that one tile covers.
#pragma once

#include <functional>

#include "families/gemm/dimensions.hpp"

namespace convolt::gemm {

/// A list of axes, renumbered so that each run of a tile's length is a box.
struct Boxed {
  Digits inside;  // their product is the tile's length
  Digits outside;

  Digits all() const;
  std::int64_t side(const FormAxis* axis) const;
};

/// The box with these sides, fastest first.
Boxed boxed(const Axes& axes, Digits sides);

/// How much slower a box's side makes the whole, beyond the indices that it overshoots by. Infinite if it cannot be.
using SideCost = std::function<double(const FormAxis& axis, std::int64_t side)>;

struct PricedBox {
  Digits sides;
  double cost;
};

/// The cheapest box of `count` indices. Its slowest side is along `last`, or any axis if that is null; the others are
/// powers of two, so that the box splits evenly into smaller ones.
PricedBox cheapest_box(const Axes& axes, int count, const FormAxis* last, const SideCost& cost);

/// The cost of one side, overshoot included.
double side_cost(const FormAxis& axis, std::int64_t side, const SideCost& cost);

}  // namespace convolt::gemm
