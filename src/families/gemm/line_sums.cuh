// Adds up the lines of one of the Hopper pipeline's inputs, by multiplying its stages by a narrow matrix of ones.
#pragma once

#include "families/gemm/shapes.cuh"
#include "tile/atom.cuh"
#include "tile/hopper.cuh"
#include "tile/numeric.cuh"

namespace convolt::tile::gemm {

/// One warpgroup's part, for one job. It does nothing unless the shape names an input.
template <HopperShape shape>
class LineSums {
  static constexpr int blocks = shape.summed_blocks();
  static constexpr int operand = shape.summed == Input::b ? operand_b : operand_a;

 public:
  static CONVOLT_INLINE void write_ones(const HopperArguments& arguments) {
    if constexpr (blocks > 0) {
      if (thread_index() >= shape.ones_bytes() / 4) return;
      store(shared_memory() + arguments.line_sums.ones_offset + 4 * thread_index(), narrow_pair<shape.dtype>(1, 1));
      fence_async_proxy();
    }
  }

  /// `row` is the warpgroup's first in its tile.
  CONVOLT_INLINE LineSums(const HopperArguments& arguments, int id, int row) {
    if constexpr (blocks > 0) steps_to_turn_ = wave_uniform(sharer(arguments.space.work(id), row));
  }

  /// Whether the next step is this warpgroup's to add.
  CONVOLT_INLINE bool takes_step(const HopperArguments& arguments) {
    if (blocks == 0 || steps_to_turn_-- > 0) return false;
    steps_to_turn_ = arguments.line_sums.sharers - 1;
    return true;
  }

  /// Joins the group of products that is being started on these stages.
  CONVOLT_INLINE void add(const HopperArguments& arguments, const u64 (&stages)[2], int first_block) {
    if constexpr (blocks > 0) {
      const LineSumsArguments& own = arguments.line_sums;
      const u64 ones = shifted(own.ones, shared_address(shared_memory()) / 16);
      const u64 first = shifted(stages[operand], operand == operand_a ? first_block * own.block_offset : 0);
      CONVOLT_UNROLL
      for (int k = 0; k < shape.depth; ++k) {
        CONVOLT_UNROLL
        for (int block = 0; block < blocks; ++block) {
          const int offset = block * own.block_offset + k * arguments.feeds[operand].depth_offset;
          wgmma<shape.dtype, shape.majors[operand], Major::k>(sums_[block], shifted(first, offset), ones, true);
        }
      }
    }
  }

  /// Once the products are complete. All columns are alike, and the lanes that hold the first one store it.
  CONVOLT_INLINE void write(const HopperArguments& arguments, int id, int row) {
    if constexpr (blocks > 0) {
      const LineSumsArguments& own = arguments.line_sums;
      const Work<int> work = arguments.space.work(id);
      const i64 part = i64{work.split} * own.sharers + sharer(work, row);
      float* sums = own.parts + (part * arguments.space.batch.extent + work.batch) * own.lines;
      const int first = work.first[operand] + (operand == operand_a ? row : 0);
      CONVOLT_UNROLL
      for (int block = 0; block < blocks; ++block) {
        settle(sums_[block]);
        CONVOLT_UNROLL
        for (int half = 0; half < 2; ++half) {
          const int line =
              first + block * HopperShape::block_rows + wave_index() % 4 * 16 + half * 8 + lane_index() / 4;
          if (lane_index() % 4 == 0 && line < own.lines) store(sums + line, sums_[block][2 * half]);
        }
      }
    }
  }

 private:
  static CONVOLT_INLINE int sharer(const Work<int>& work, int row) {
    return operand == operand_a ? work.first[1] / shape.columns : (work.first[0] + row) / shape.rows();
  }

  Vector<float, HopperShape::ones_columns / 2> sums_[max(int{blocks}, 1)]{};
  int steps_to_turn_ = 0;
};

}  // namespace convolt::tile::gemm
