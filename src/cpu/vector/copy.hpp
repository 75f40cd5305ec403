// Strided copies that convert, pair up and transpose on the way.
#pragma once

#include <bit>

#include "cpu/vector/lanes.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// Each round moves the even elements of the whole array before the odd ones: it rotates the bits of their indices.
template <int count, int rounds>
HWY_INLINE void unzip(Floats (&values)[count]) {
  if constexpr (rounds > 0) {
    Floats next[count];
#pragma GCC unroll 16
    for (int pair = 0; pair < count / 2; ++pair) {
      next[pair] = hn::ConcatEven(floats, values[2 * pair + 1], values[2 * pair]);
      next[count / 2 + pair] = hn::ConcatOdd(floats, values[2 * pair + 1], values[2 * pair]);
    }
#pragma GCC unroll 16
    for (int index = 0; index < count; ++index) values[index] = next[index];
    unzip<count, rounds - 1>(values);
  }
}

constexpr int log2_of(int value) { return std::countr_zero(static_cast<unsigned>(value)); }

/// AVX2 shuffles slowly across the halves of a vector, so it does that in one round and not in all three.
template <int count>
HWY_INLINE void transpose(Floats (&values)[count]) {
  if constexpr (count != 8) {
    unzip<count, log2_of(count)>(values);
  } else {
    Floats next[count];
    const auto interleave = [](const Floats* from, Floats* to) {
      unrolled<count / 2>([&](int pair) {
        const int first = pair / 2 * 4 + pair % 2;
        to[2 * pair] = hn::InterleaveLower(floats, from[first], from[first + 2]);
        to[2 * pair + 1] = hn::InterleaveUpper(floats, from[first], from[first + 2]);
      });
    };
    interleave(values, next);
    interleave(next, values);
    unrolled<count / 2>([&](int row) {
      const Floats upper = hn::ConcatUpperUpper(floats, values[row + 4], values[row]);
      values[row] = hn::ConcatLowerLower(floats, values[row + 4], values[row]);
      values[row + 4] = upper;
    });
  }
}

template <Format source, Format target>
class Copier {
 public:
  explicit Copier(const Transfer& transfer) : transfer_(transfer) {}

  void run(const CopyPlane& plane) const {
    switch (plane.route) {
      case CopyPlane::Route::straight: return straight(plane);
      case CopyPlane::Route::transposed: return transposed(plane);
      default: return narrow<2>(plane);
    }
  }

 private:
  static constexpr Index source_bytes = bytes_of(source);
  static constexpr Index target_bytes = bytes_of(target);

  static HWY_INLINE Floats zip(Floats low, Floats high, std::uint32_t keep) {
    return as_floats((hn::ShiftRight<16>(as_words(low)) | as_words(high)) & bits(keep));
  }

  static HWY_INLINE Floats read(const Transfer& transfer, const std::byte* from, int count = lanes) {
    if constexpr (source == Format::zipped)
      return load_zipped(from, from + transfer.partner, count) & as_floats(bits(transfer.keep));
    return load<source>(from, count);
  }

  static HWY_INLINE Floats gather(const std::byte* from, Index stride, int count) {
    if (stride == source_bytes) return load<source>(from, count);
    if (stride == 0) return hn::Set(floats, hn::GetLane(load<source>(from, 1)));
    if (stride == 2 * source_bytes) {
      const Floats high = load<source>(from + lanes * source_bytes, lanes_for(2 * count - 1 - lanes));
      return hn::ConcatEven(floats, high, load<source>(from, lanes_for(2 * count - 1)));
    }
    std::byte elements[vector_bytes] = {};
    for (int lane = 0; lane < count; ++lane)
      std::memcpy(elements + lane * source_bytes, from + lane * stride, source_bytes);
    return load<source>(elements);
  }

  static HWY_INLINE void scatter(Floats value, std::byte* to, Index stride, int count) {
    if (stride == target_bytes) return store<target>(value, to, count);
    std::byte elements[vector_bytes];
    store<target>(value, elements);
    for (int lane = 0; lane < count; ++lane)
      std::memcpy(to + lane * stride, elements + lane * target_bytes, target_bytes);
  }

  [[gnu::flatten]] void straight(const CopyPlane& plane) const {
    const Transfer transfer = transfer_;
    const std::array axes = plane.axes;
    const CopyAxis inner = axes[0];
    const auto each = [&](auto&& move) {
      for (Index sheet = 0; sheet < axes[2].size; ++sheet) {
        const std::byte* from = transfer.from + sheet * axes[2].from;
        std::byte* to = transfer.to + sheet * axes[2].to;
        for (Index row = 0; row < axes[1].size; ++row) {
          each_vector(0, inner.size, [&](Index at, int count) {
            move(from + row * axes[1].from + at * inner.from, to + row * axes[1].to + at * inner.to, count);
          });
        }
      }
    };
    if (inner.from == source_bytes && inner.to == target_bytes) {
      each([&](const std::byte* from, std::byte* to, int count) {
        store<target>(read(transfer, from, count), to, count);
      });
    } else if (source != Format::zipped && inner.from == 0 && inner.to == target_bytes) {
      each([](const std::byte* from, std::byte* to, int count) { store<target>(gather(from, 0, 1), to, count); });
    } else {
      each([&](const std::byte* from, std::byte* to, int count) {
        Floats value = gather(from, inner.from, count);
        if constexpr (source == Format::zipped)
          value = zip(value, gather(from + transfer.partner, inner.from, count), transfer.keep);
        scatter(value, to, inner.to, count);
      });
    }
  }

  /// The last square along an axis overlaps the one before it, and so is whole.
  [[gnu::flatten]] void transposed(const CopyPlane& plane) const {
    const Transfer transfer = transfer_;
    const std::array axes = plane.axes;
    const CopyAxis read_axis = axes[plane.source_axis];
    const CopyAxis write_axis = axes[plane.target_axis];
    std::array<Index, 3> step{1, 1, 1};
    const int width = lanes_for(read_axis.size);
    const int height = lanes_for(write_axis.size);
    step[plane.source_axis] = std::max(width, 1);
    step[plane.target_axis] = std::max(height, 1);
    const auto along = [&](int axis, const std::byte* from, std::byte* to, auto&& act) {
      for (Index next = 0; next < axes[axis].size; next += step[axis]) {
        const Index at = std::min(next, axes[axis].size - step[axis]);
        act(from + at * axes[axis].from, to + at * axes[axis].to);
      }
    };
    const auto each_square = [&](int columns, int rows) {
      along(2, transfer.from, transfer.to, [&](const std::byte* from_sheet, std::byte* to_sheet) {
        along(1, from_sheet, to_sheet, [&](const std::byte* from_line, std::byte* to_line) {
          along(0, from_line, to_line, [&](const std::byte* from, std::byte* to) {
            Floats values[lanes];
            unrolled<lanes>([&](int row) {  // rows past the end repeat the last
              values[row] = read(transfer, from, columns);
              from += row + 1 < rows ? write_axis.from : 0;
            });
            transpose(values);
            unrolled<lanes>([&](int row) {
              if (row < columns) store<target>(values[row], to + row * read_axis.to, rows);
            });
          });
        });
      });
    };
    width == lanes&& height == lanes ? each_square(lanes, lanes) : each_square(width, height);
  }

  /// Axis 0 has `count` elements, which are interleaved on one side and lie in rows of their own on the other.
  template <int count>
  void narrow(const CopyPlane& plane) const {
    if constexpr (count < lanes) {
      const Transfer transfer = transfer_;
      const auto [few, many, outer] = plane.axes;
      if (few.size != count) return narrow<2 * count>(plane);
      const bool unzips = plane.route == CopyPlane::Route::unzipped;
      for (Index sheet = 0; sheet < outer.size; ++sheet) {
        for (Index done = 0; done < many.size; done += lanes) {
          const std::byte* from = transfer.from + sheet * outer.from + done * many.from;
          std::byte* to = transfer.to + sheet * outer.to + done * many.to;
          const int width = lanes_for(many.size - done);
          Floats values[count];
          if (target == Format::word && unzips) {
#pragma GCC unroll 8
            for (int row = 0; row < count; ++row) {
              values[row] = read(transfer, from + row * lanes * source_bytes, lanes_for((width * count) - row * lanes));
            }
            unzip<count, log2_of(count)>(values);
#pragma GCC unroll 8
            for (int row = 0; row < count; ++row) store<target>(values[row], to + row * few.to, width);
          } else if constexpr (source == Format::word) {
#pragma GCC unroll 8
            for (int row = 0; row < count; ++row) values[row] = read(transfer, from + row * few.from, width);
            unzip<count, log2_of(lanes)>(values);
#pragma GCC unroll 8
            for (int row = 0; row < count; ++row) {
              store<target>(values[row], to + row * lanes * target_bytes, lanes_for((width * count) - row * lanes));
            }
          }
        }
      }
    }
  }

  Transfer transfer_;
};

inline void copy(const Transfer& transfer, const CopyPlane& plane) {
  if (transfer.source == Format::word) {
    with_format(transfer.target, [&]<Format target> { Copier<Format::word, target>(transfer).run(plane); });
  } else if (transfer.source == Format::bf16) {
    Copier<Format::bf16, Format::word>(transfer).run(plane);
  } else if (transfer.source == Format::f16) {
    Copier<Format::f16, Format::word>(transfer).run(plane);
  } else if constexpr (multiplies_pairs) {
    Copier<Format::zipped, Format::word>(transfer).run(plane);
  }
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
