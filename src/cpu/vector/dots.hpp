// Dot products of contiguous runs, with the lanes along the reduction.
#pragma once

#include "cpu/vector/lanes.hpp"

namespace convolt::cpu::CONVOLT_INSTRUCTIONS {

/// Several sums are in flight: those of `count` outputs, each in `4 / count` strands.
template <Format format, int count>
HWY_INLINE void add_dots(const Dots& dots, Index first) {
  constexpr int strands = 4 / count;
  Floats sums[count * strands];
  unrolled<count * strands>([&](int index) { sums[index] = splat(0); });
  const auto add = [&](int strand, Index step, int used) {
    unrolled<count>([&](int output) {
      const auto factor = [&](int side) {
        return load<format>(dots.inputs[side] + (first + output) * dots.pitches[side] + step * bytes_of(format), used);
      };
      sums[output * strands + strand] = hn::MulAdd(factor(0), factor(1), sums[output * strands + strand]);
    });
  };
  Index step = 0;
  for (; step + strands * lanes <= dots.steps; step += strands * lanes)
    unrolled<strands>([&](int strand) { add(strand, step + strand * lanes, lanes); });
  each_vector(step, dots.steps, [&](Index at, int used) { add(0, at, used); });
  unrolled<count>([&](int output) {
    Floats sum = splat(0);
    unrolled<strands>([&](int strand) { sum += sums[output * strands + strand]; });
    dots.sums[first + output] += hn::GetLane(hn::SumOfLanes(floats, sum));
  });
}

[[gnu::flatten]] inline void dots(const Dots& given) {
  const Dots own = given;  // a copy, which the sums cannot alias
  with_format(own.format, [&]<Format format> {
    Index first = 0;
    for (; first + 4 <= own.outputs; first += 4) add_dots<format, 4>(own, first);
    for (; first < own.outputs; ++first) add_dots<format, 1>(own, first);
  });
}

}  // namespace convolt::cpu::CONVOLT_INSTRUCTIONS
