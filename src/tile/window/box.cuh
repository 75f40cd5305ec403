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

  // A thread's strand runs down the rows; or, where those are short, through the channels.
  static constexpr bool through_channels = box.short_rows();
  static constexpr int length = through_channels ? box.width() : box.rows;
  static constexpr int strands =
      max(1, min(length, threads* box.vector* length / (box.rows * box.columns * box.width())));
  static constexpr int steps = ceil_div(length, strands);
  static constexpr int box_stride = through_channels ? box.pitch : box.row_bytes();
  static constexpr int tensor_step = through_channels ? 1 : box.row_step;

  /// One thread's vector in every `strands`-th row or channel of an image: a step costs an addition and a comparison.
  struct Strand {
    int offset;
    int first;     // in the box
    int position;  // of the same, in the tensor
    int end;       // of the valid positions; 0 where the strand is outside the tensor
    u8* global;
    i64 stride;

    CONVOLT_INLINE void walk(auto&& move) const {
      u8* address = global;
      CONVOLT_UNROLL
      for (int step = 0; step < steps; ++step, address += stride) {
        const int moved = step * strands;
        if (moved + strands > length && first + moved >= length) break;
        move(step, offset + moved * box_stride, address, inside(position + moved * tensor_step, end));
      }
    }
  };

  static CONVOLT_INLINE Place moved(const Place& origin, int row, int column, int slot) {
    return {origin.channel + box.channel_of(slot),
            origin.column * box.pixel_columns + (column - box.lead) * box.column_step, origin.row + row * box.row_step,
            origin.plane, origin.image};
  }

  template <int slots>
  static CONVOLT_INLINE void for_each_strand(const TensorArguments& tensor, const Place& origin, auto&& visit) {
    constexpr int vectors = (box.planar ? box.columns : slots) / box.vector;
    constexpr int runs = through_channels ? box.rows : box.planar ? slots : box.columns;
    const Place& sizes = tensor.sizes;
    CONVOLT_NO_UNROLL
    for (u32 lane = thread_index(); lane < vectors * runs * strands; lane += threads) {
      const int along = lane % vectors * box.vector;
      const int run = lane / vectors % runs;
      const int first = strands == 1 ? 0 : lane / (vectors * runs);
      const int row = through_channels ? run : first;
      const int column = box.planar ? along : run;
      const int slot = through_channels ? first : box.planar ? run : along;
      const Place at = moved(origin, row, column, slot);
      const bool valid =
          inside(at.column, sizes.column) && inside(at.plane, sizes.plane) &&
          (through_channels ? inside(at.row, sizes.row) : box.holds_channel(slot) && at.channel < sizes.channel);
      const int end = through_channels ? min(sizes.channel, origin.channel + box.channels()) : sizes.row;
      const i64 stride = (through_channels ? tensor.strides.channel : tensor.strides.row) * (strands * tensor_step);
      u8* global = tensor.data + offset_of(at, tensor.strides);
      CONVOLT_NO_UNROLL
      for (int image = 0; image < box.images; ++image, global += tensor.strides.image) {
        visit(Strand{box.offset(image, row, column, slot), first, through_channels ? at.channel : at.row,
                     valid && at.image + image < sizes.image ? end : 0, global, stride});
      }
    }
  }
};

}  // namespace convolt::tile
