// The two passes of a normalisation over a sheet: adding it up, and writing the result.
#pragma once

#include "cpu/vector/pointwise.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// `fused` has room for a residual and an activation.
template <Format format, bool backward, bool fused>
class SheetWalk {
 public:
  explicit SheetWalk(const Sheet& sheet) : sheet_(sheet) {}

  /// A few terms are summed in f32, and those sums in f64.
  HWY_INLINE void add_up() const {
    if (!sheet_.across_channels) {
      for (Index row = 0; row < sheet_.rows; ++row) add_up_row(row);
      return;
    }
    for (Index first = 0; first < sheet_.rows; first += rows_at_once) {
      const Index end = std::min(first + rows_at_once, sheet_.rows);
      each_vector(0, sheet_.columns, [&](Index column, int count) {
        const Channels channels = across(column);
        Totals totals;
        for (Index row = first; row < end; ++row) {
          prefetch(row + rows_at_once, column);
          add(totals, element(channels, row, column, count), lanes);
        }
        add_to_doubles(totals.sum, sheet_.sums + column);
        add_to_doubles(totals.product, sheet_.products + column);
      });
    }
  }

  HWY_INLINE void normalise() const {
    for (Index row = 0; row < sheet_.rows; ++row) {
      if (sheet_.across_channels) {
        each_vector(0, sheet_.columns, [&](Index column, int count) { write(across(column), row, column, count); });
      } else {
        const Channels channel = along(row);
        each_vector(0, sheet_.columns, [&](Index column, int count) { write(channel, row, column, count); });
      }
    }
  }

 private:
  static constexpr Index rows_at_once = 8;
  static constexpr Index columns_at_once = 32 * lanes;

  struct Channels {
    Floats mean, gain, bias, slope, offset;
  };
  struct Element {
    Floats centred;
    Floats value;  // y, or in a backward pass the gradient before the activation
  };
  struct Totals {
    Floats sum = splat(0);
    Floats product = splat(0);
  };

  HWY_INLINE Channels channels(auto&& fetch) const {
    const bool sloped = backward && sheet_.slope != nullptr;
    return {fetch(sheet_.mean), fetch(sheet_.gain), fetch(sheet_.bias), sloped ? fetch(sheet_.slope) : splat(0),
            sloped ? fetch(sheet_.offset) : splat(0)};
  }
  HWY_INLINE Channels across(Index column) const {
    return channels([&](const float* values) { return hn::LoadU(floats, values + column); });
  }
  HWY_INLINE Channels along(Index row) const {
    return channels([&](const float* values) { return splat(values[row]); });
  }

  HWY_INLINE bool has(Sheet::Tensor tensor) const { return sheet_.data[tensor] != nullptr; }
  HWY_INLINE std::byte* at(Sheet::Tensor tensor, Index row, Index column) const {
    return sheet_.data[tensor] + row * sheet_.row_bytes[tensor] + column * bytes_of(format);
  }

  HWY_INLINE void prefetch(Index row, Index column) const {
    if (!backward || has(Sheet::x)) __builtin_prefetch(at(Sheet::x, row, column));
    if (backward) __builtin_prefetch(at(Sheet::dy, row, column));
  }

  HWY_INLINE Element element(const Channels& channels, Index row, Index column, int count) const {
    const Floats centred =
        backward && !has(Sheet::x) ? splat(0) : load<format>(at(Sheet::x, row, column), count) - channels.mean;
    Floats value = hn::MulAdd(centred, channels.gain, channels.bias);
    if (fused && has(Sheet::residual)) value += load<format>(at(Sheet::residual, row, column), count);
    if constexpr (backward) {
      const Floats dy = load<format>(at(Sheet::dy, row, column), count);
      return {centred, fused ? pulled_back(value, dy, sheet_.activation) : dy};
    }
    return {centred, fused ? activated(value, sheet_.activation) : value};
  }

  static HWY_INLINE void add(Totals& totals, const Element& element, int count) {
    const auto used = [&](Floats value) {
      return count == lanes ? value : hn::IfThenElseZero(hn::FirstN(floats, count), value);
    };
    const Floats term = used(backward ? element.value : element.centred);
    totals.sum += term;
    totals.product = hn::MulAdd(term, used(element.centred), totals.product);
  }

  HWY_INLINE void add_up_row(Index row) const {
    const Channels channel = along(row);
    for (Index first = 0; first < sheet_.columns; first += columns_at_once) {
      Totals totals;
      each_vector(first, std::min(first + columns_at_once, sheet_.columns),
                  [&](Index column, int count) { add(totals, element(channel, row, column, count), count); });
      sheet_.sums[row] += hn::GetLane(hn::SumOfLanes(floats, totals.sum));
      sheet_.products[row] += hn::GetLane(hn::SumOfLanes(floats, totals.product));
    }
  }

  HWY_INLINE void write(const Channels& channels, Index row, Index column, int count) const {
    auto [centred, value] = element(channels, row, column, count);
    if constexpr (backward) {
      if (has(Sheet::dresidual)) store<format>(value, at(Sheet::dresidual, row, column), count);
      if (!has(Sheet::out)) return;
      value *= channels.gain;
      if (sheet_.slope != nullptr) value += hn::MulAdd(centred, channels.slope, channels.offset);
    }
    store<format>(value, at(Sheet::out, row, column), count);
  }

  Sheet sheet_;  // a copy, which stores to the tensors cannot alias
};

HWY_INLINE void with_walk(const Sheet& sheet, auto&& act) {
  const bool fused = sheet.activation.kind != Activation::identity || sheet.data[Sheet::residual] != nullptr;
  with_format(sheet.format, [&]<Format format> {
    if (sheet.data[Sheet::dy] == nullptr) {
      fused ? act(SheetWalk<format, false, true>(sheet)) : act(SheetWalk<format, false, false>(sheet));
    } else {
      fused ? act(SheetWalk<format, true, true>(sheet)) : act(SheetWalk<format, true, false>(sheet));
    }
  });
}

[[gnu::flatten]] inline void add_up(const Sheet& sheet) {
  with_walk(sheet, [](const auto& walk) { walk.add_up(); });
}

[[gnu::flatten]] inline void normalise(const Sheet& sheet) {
  with_walk(sheet, [](const auto& walk) { walk.normalise(); });
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
