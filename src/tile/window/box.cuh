// Moves boxes between global and shared memory with all of a block's threads. What lies outside the tensor is read as
// zero and never written.
#pragma once

#include "tile/numeric.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

template <BoxShape box, int threads>
class BoxCopy {
 public:
  /// Asynchronous unless `box.blocks()`.
  static CONVOLT_INLINE void to_shared(u8* shared, const TensorArguments& tensor, const Place& origin) {
    for_each_strand<box.width()>(tensor, origin, [&](const Strand& strand) {
      if constexpr (box.blocks()) {
        u16 values[steps];  // all are under way before the first is waited for
        strand.walk([&](int step, int, const u8* global, bool valid) { values[step] = valid ? load<u16>(global) : 0; });
        strand.walk([&](int step, int offset, const u8*, bool) { store(shared + offset, values[step]); });
      } else {
        strand.walk([&](int, int offset, const u8* global, bool valid) {
          copy_async<vector_bytes>(shared + offset, global, valid);
        });
      }
    });
  }

  static CONVOLT_INLINE void to_global(const u8* shared, const TensorArguments& tensor, const Place& origin) {
    using Bits = If<vector_bytes == 2, u16, Vector<u32, ceil_div(vector_bytes, 4)>>;
    for_each_strand<stored_slots>(tensor, origin, [&](const Strand& strand) {
      strand.walk([&](int, int offset, u8* global, bool valid) {
        const Bits value = load<Bits>(shared + offset);
        if (valid) store(global, value);
      });
    });
  }

 private:
  static constexpr int vector_bytes = box.vector * box.element();
  static constexpr int stored_slots = box.segments == 1 ? box.segment_channels : box.width();
  static constexpr int row_lanes = max(1, min(box.rows, threads* box.vector / (box.columns * box.width())));
  static constexpr int steps = ceil_div(box.rows, row_lanes);

  /// One thread's vector in every `row_lanes`-th row of an image: a step costs an addition and a comparison.
  struct Strand {
    int offset;
    int first_row;    // in the box
    int tensor_row;   // of the same
    int tensor_rows;  // none, where the strand is outside the tensor
    u8* global;
    i64 stride;

    CONVOLT_INLINE void walk(auto&& move) const {
      u8* address = global;
      CONVOLT_UNROLL
      for (int step = 0; step < steps; ++step, address += stride) {
        const int row = step * row_lanes;
        if (row + row_lanes > box.rows && first_row + row >= box.rows) break;
        move(step, offset + row * box.row_bytes(), address, inside(tensor_row + row * box.row_step, tensor_rows));
      }
    }
  };

  static CONVOLT_INLINE Place moved(const Place& origin, int image, int row, int column, int slot) {
    return {origin.channel + box.channel_of(slot),
            origin.column * box.pixel_columns + (column - box.lead) * box.column_step, origin.row + row * box.row_step,
            origin.plane, origin.image + image};
  }

  template <int slots>
  static CONVOLT_INLINE void for_each_strand(const TensorArguments& tensor, const Place& origin, auto&& visit) {
    constexpr int vectors = (box.planar ? box.columns : slots) / box.vector;
    constexpr int runs = box.planar ? slots : box.columns;
    CONVOLT_NO_UNROLL
    for (u32 lane = thread_index(); lane < vectors * runs * row_lanes; lane += threads) {
      const int along = lane % vectors * box.vector;
      const int run = lane / vectors % runs;
      const int row = row_lanes == 1 ? 0 : lane / (vectors * runs);
      const int column = box.planar ? along : run;
      const int slot = box.planar ? run : along;
      const Place at = moved(origin, 0, row, column, slot);
      const bool valid = box.holds_channel(slot) && at.channel < tensor.sizes.channel &&
                         inside(at.column, tensor.sizes.column) && inside(at.plane, tensor.sizes.plane);
      u8* global = tensor.data + offset_of(at, tensor.strides);
      CONVOLT_NO_UNROLL
      for (int image = 0; image < box.images; ++image, global += tensor.strides.image) {
        const int rows = valid && at.image + image < tensor.sizes.image ? tensor.sizes.row : 0;
        visit(Strand{box.offset(image, row, column, slot), row, at.row, rows, global,
                     tensor.strides.row * (row_lanes * box.row_step)});
      }
    }
  }
};

}  // namespace convolt::tile
