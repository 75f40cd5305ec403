// Adds the parts of a weight gradient, and of its bias gradient, in a fixed order, and finishes them.
#pragma once

#include "families/partial_sums_shape.cuh"
#include "tile/epilogue.cuh"

namespace convolt::tile {

template <PartialSumsShape shape>
struct AddPartialSums {
  using Arguments = PartialSumsArguments;

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    constexpr int batch = 8;
    const int lane = thread_index() / shape.elements();
    int index = block_index() * shape.elements() + thread_index() % shape.elements();
    const bool of_bias = index >= arguments.of_filter.count;
    const Parts parts = of_bias ? arguments.of_bias : arguments.of_filter;
    index -= of_bias ? arguments.of_filter.count : 0;
    const bool valid = index < parts.count;
    allow_next_kernel();

    float sum = 0;
    for (int first = lane; valid && first < parts.parts; first += batch * shape.lanes) {
      float values[batch];
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        const i64 part = first + turn * shape.lanes;
        values[turn] = part < parts.parts ? load<float>(parts.sums + part * parts.count + index) : 0;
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
    if (of_bias) return store(arguments.bias + i64{index} * size_of(shape.dtype), narrow<shape.dtype>(sum));

    const Place at{arguments.channels.take_digit(index), arguments.columns.take_digit(index),
                   arguments.rows.take_digit(index), arguments.planes.take_digit(index), index};
    sum = finish<shape.epilogue>(sum, arguments.epilogue,
                                 [&](auto term) { return offset_of(at, arguments.d_strides[term.value]); });
    store(arguments.filter.data + offset_of(at, arguments.filter.strides), narrow<shape.dtype>(sum));
  }
};

}  // namespace convolt::tile
