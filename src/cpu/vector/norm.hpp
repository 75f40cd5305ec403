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
    for (Index first = 0; first < sheet_.rows; first += rows_summed) {
      const Index end = std::min(first + rows_summed, sheet_.rows);
      each_vector(0, sheet_.columns, [&](Index column, int count) {
        const Channels channels = across(column);
        Totals totals;
        for (Index row = first; row < end; ++row) add(totals, element(channels, row, column, count), count);
        add_to_doubles(totals.sum, sheet_.sums + column);
        add_to_doubles(totals.product, sheet_.products + column);
      });
    }
  }

  HWY_INLINE void normalise() const {
    if (!sheet_.across_channels) {
      for (Index row = 0; row < sheet_.rows; ++row) write_row(row);
      return;
    }
    const bool streams = may_stream() && misalignment(0) == 0 && misalignment(1) == 0;
    // Rows take turns only if a vector finishes its cache line: their lines may compete for one place in the cache.
    constexpr Index together = vector_bytes == cache_line ? rows_written : 1;
    for (Index first = 0; first < sheet_.rows; first += together) {
      const Index rows = std::min(together, sheet_.rows - first);
      each_vector(0, sheet_.columns, [&](Index column, int count) {
        const Channels channels = across(column);
        for (Index row = 0; row < rows; ++row) write(channels, first + row, column, count, streams);
      });
    }
  }

 private:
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

  HWY_INLINE Floats read(Sheet::Tensor tensor, Index row, Index column, int count) const {
    __builtin_prefetch(at(tensor, row, column) + sheet_.ahead[tensor], 0, 2);
    return load<format>(at(tensor, row, column), count);
  }

  HWY_INLINE Element element(const Channels& channels, Index row, Index column, int count) const {
    const Floats centred = backward && !has(Sheet::x) ? splat(0) : read(Sheet::x, row, column, count) - channels.mean;
    Floats value = hn::MulAdd(centred, channels.gain, channels.bias);
    if (fused && has(Sheet::residual)) value += read(Sheet::residual, row, column, count);
    if constexpr (backward) {
      const Floats dy = read(Sheet::dy, row, column, count);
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

  HWY_INLINE bool may_stream() const { return format == Format::word && sheet_.streams; }
  HWY_INLINE Index misalignment(Index row) const {
    return static_cast<Index>(reinterpret_cast<std::uintptr_t>(at(Sheet::out, row, 0)) % vector_bytes);
  }

  HWY_INLINE void write_row(Index row) const {
    const Channels channel = along(row);
    // The lines at a row's ends are shared with its neighbours, and stored in the usual way.
    const bool streams = may_stream() && sheet_.columns >= 32 * lanes;
    const Index head = streams ? (vector_bytes - misalignment(row)) % vector_bytes / word_bytes : 0;
    if (head > 0) write(channel, row, 0, static_cast<int>(head), false);
    each_vector(head, sheet_.columns, [&](Index column, int count) { write(channel, row, column, count, streams); });
  }

  HWY_INLINE void write(const Channels& channels, Index row, Index column, int count, bool streams) const {
    auto [centred, value] = element(channels, row, column, count);
    if constexpr (backward) {
      if (has(Sheet::dresidual)) store<format>(value, at(Sheet::dresidual, row, column), count);
      if (!has(Sheet::out)) return;
      value *= channels.gain;
      if (sheet_.slope != nullptr) value += hn::MulAdd(centred, channels.slope, channels.offset);
    }
    std::byte* to = at(Sheet::out, row, column);
    if (streams && count == lanes) return stream(value, to);
    __builtin_prefetch(to + sheet_.ahead[Sheet::out], 0, 2);
    store<format>(value, to, count);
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
