// Chooses the box of indices that one tile covers.
#include "families/gemm/boxes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tile/base.cuh"

namespace convolt::gemm {

Digits Boxed::all() const {
  Digits digits = inside;
  digits.append_range(outside);
  return digits;
}

std::int64_t Boxed::side(const FormAxis* axis) const {
  const auto found = std::ranges::find(inside, axis, &Digit::axis);
  return found == inside.end() ? 1 : found->length;
}

Boxed boxed(const Axes& axes, Digits sides) {
  std::erase_if(sides, [](const Digit& side) { return side.length == 1; });
  Boxed result{std::move(sides)};
  for (const FormAxis& axis : axes) {
    const std::int64_t side = result.side(&axis);
    if (side < axis.length) result.outside.push_back({&axis, tile::ceil_div(axis.length, side), side});
  }
  return result;
}

double side_cost(const FormAxis& axis, std::int64_t side, const SideCost& cost) {
  return cost(axis, side) * static_cast<double>(tile::round_up(axis.length, side)) / static_cast<double>(axis.length);
}

PricedBox cheapest_box(const Axes& axes, int count, const FormAxis* last, const SideCost& cost) {
  constexpr int most_bits = 8;
  using ByBits = std::array<double, most_bits + 1>;
  const int bits = std::countr_zero(static_cast<unsigned>(count));
  // Among equals, the box that is long on the fast axes reads the longest runs.
  const auto price = [&](const FormAxis& axis, std::int64_t side) {
    return side_cost(axis, side, cost) *
           (1 + 1e-4 * static_cast<double>((&axis - axes.data()) * std::bit_width<std::uint64_t>(side)));
  };
  std::vector<ByBits> prices(axes.size());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    for (int power = 0; power <= bits; ++power) prices[axis][power] = price(axes[axis], 1 << power);
  }

  PricedBox best{{}, INFINITY};
  std::vector<std::array<int, most_bits + 1>> choices(axes.size());
  for (const FormAxis& slowest : axes) {
    const bool any_order = count >> bits == 1;
    if (last != nullptr ? &slowest != last : any_order && &slowest != &axes.back()) continue;
    ByBits cheapest;  // of the other axes so far, for each number of bits that they take
    cheapest.fill(INFINITY);
    cheapest[0] = 1;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      choices[axis] = {};
      for (int total = bits; total >= 0 && &axes[axis] != &slowest; --total) {
        cheapest[total] *= prices[axis][0];
        for (int power = 1; power <= total; ++power) {
          const double tried = cheapest[total - power] * prices[axis][power];
          if (tried >= cheapest[total] || std::isnan(tried)) continue;
          cheapest[total] = tried;
          choices[axis][total] = power;
        }
      }
    }
    for (int total = 0; total <= bits; ++total) {
      const double tried = cheapest[total] * price(slowest, count >> total);
      if (!(tried < best.cost)) continue;
      best = {{{&slowest, count >> total}}, tried};
      int left = total;
      for (std::size_t axis = axes.size(); axis-- > 0; left -= choices[axis][left]) {
        if (choices[axis][left] > 0) best.sides.insert(best.sides.begin(), {&axes[axis], 1 << choices[axis][left]});
      }
    }
  }
  return best;
}

}  // namespace convolt::gemm
