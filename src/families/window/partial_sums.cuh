// Adds the parts of a weight gradient in a fixed order, and finishes it.
#pragma once

#include "families/window/partial_sums_shape.cuh"
#include "tile/epilogue.cuh"

namespace convolt::tile {

template <PartialSumsShape shape>
struct AddPartialSums {
  using Arguments = PartialSumsArguments;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    constexpr int batch = 8;
    const int lane = thread_index() / shape.elements();
    int index = block_index() * shape.elements() + thread_index() % shape.elements();
    const bool valid = index < arguments.count;
    allow_next_kernel();

    float sum = 0;
    for (int first = lane; valid && first < arguments.parts; first += batch * shape.lanes) {
      float values[batch];
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        const i64 part = first + turn * shape.lanes;
        values[turn] =
            part < arguments.parts ? load<float>(arguments.partial_sums + part * arguments.count + index) : 0;
      }
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) sum += values[turn];
    }

    float* sums = reinterpret_cast<float*>(shared_memory()) + thread_index();
    store(sums, sum);
    sync_block();
    if (lane > 0 || !valid) return;
    CONVOLT_UNROLL
    for (int other = 1; other < shape.lanes; ++other) sum += load<float>(sums + other * shape.elements());

    const Place at{arguments.channels.take_digit(index), arguments.columns.take_digit(index),
                   arguments.rows.take_digit(index), arguments.planes.take_digit(index), index};
    sum = finish<shape.epilogue>(sum, arguments.epilogue,
                                 [&](auto term) { return offset_of(at, arguments.d_strides[term.value]); });
    store(arguments.filter.data + offset_of(at, arguments.filter.strides), narrow<shape.dtype>(sum));
  }
};

}  // namespace convolt::tile
