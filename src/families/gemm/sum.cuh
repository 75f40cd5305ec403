// Adds up the partial sums of a split reduction, always in the same order, and ends in the epilogue.
#pragma once

#include "families/gemm/output.cuh"

namespace convolt::tile::gemm {

/// `ways` neighbouring waves take one fragment, each every `ways`-th split of it.
template <SumShape shape, class Chains>
struct SumSplits {
  using Arguments = SumArguments;
  using Index = If<shape.wide, i64, int>;
  using Fragment = Output<shape.output, fragment_side, fragment_side, Chains>;
  using Sums = typename Fragment::Sums;
  static constexpr int wave_bytes = shape.wave_bytes();

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    allow_next_kernel();
    const Space& space = arguments.space;
    const int wave = wave_index();
    const int way = wave & (arguments.ways - 1);
    const Index fragment =
        static_cast<Index>(block_index()) * (SumShape::waves / arguments.ways) + wave / arguments.ways;
    const bool exists = fragment < static_cast<Index>(arguments.fragments);
    u8* mine = shared_memory() + wave * wave_bytes;
    const Fragment output{space, arguments.output, mine + SumShape::wave_sum_bytes};

    Sums sums{};
    if (exists) {
      constexpr int group = 4;  // splits whose loads are in flight together
      const int splits = static_cast<int>(space.order.splits.length);
      CONVOLT_NO_UNROLL
      for (int first = way; first < splits; first += group * arguments.ways) {
        Sums parts[group]{};
        CONVOLT_UNROLL
        for (int index = 0; index < group; ++index) {
          const int split = first + index * arguments.ways;
          const i64 stored = split * arguments.fragments + fragment;
          if (split < splits) parts[index] = load_partial<Sums>(arguments.output.partials, stored);
        }
        if (first == 0) locate(arguments, output, fragment);
        CONVOLT_UNROLL
        for (int index = 0; index < group; ++index) add_to(sums, parts[index]);
      }
      if (way > 0) store_partial(reinterpret_cast<float*>(mine), 0, sums);
    }
    sync_block();
    if (!exists || way > 0) return;
    CONVOLT_NO_UNROLL
    for (int other = 1; other < arguments.ways; ++other) {
      add_to(sums, load_partial<Sums>(reinterpret_cast<const float*>(mine + other * wave_bytes), 0));
    }
    output.scatter(output.finished(sums, 0, 0));
  }

 private:
  static CONVOLT_INLINE void locate(const Arguments& arguments, const Fragment& output, Index fragment) {
    const Index column = arguments.fragments_across.take_digit(fragment) * fragment_side;
    const Index row = arguments.fragments_down.take_digit(fragment) * fragment_side;
    const Work<Index> work = arguments.space.work(fragment);
    output.locate(work.batch, work.first[0] + row, work.first[1] + column, lane_index(), wave_size);
  }
};

}  // namespace convolt::tile::gemm
