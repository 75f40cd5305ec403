// Moves boxes between global and shared memory with all of a block's threads. What lies outside the tensor is read as
// zero and never written.
#pragma once

#include "tile/numeric.cuh"
#include "tile/window/box_shape.cuh"

namespace convolt::tile {

template <BoxShape box, int threads>
class BoxCopy {
 public:
  /// Asynchronous for Transfer::channels.
  static CONVOLT_INLINE void to_shared(u8* shared, const TensorArguments& tensor, const Place& origin) {
    if constexpr (box.transfer == Transfer::channels) {
      for_channel_vectors(tensor, origin, [&](int offset, const u8* global, bool valid) {
        copy_async<vector_bytes>(shared + offset, global, valid);
      });
    } else if constexpr (box.transfer == Transfer::pixels) {
      transpose_in(shared, tensor, origin);
    } else {
      fold_in(shared, tensor, origin);
    }
  }

  static CONVOLT_INLINE void to_global(const u8* shared, const TensorArguments& tensor, const Place& origin) {
    if constexpr (box.transfer == Transfer::channels) {
      for_channel_vectors(tensor, origin, [&](int offset, u8* global, bool valid) {
        const auto value = load<Vector<u32, vector_bytes / 4>>(shared + offset);
        if (valid) store(global, value);
      });
    } else {
      transpose_out(shared, tensor, origin);
    }
  }

 private:
  static constexpr int vector_bytes = box.vector * box.element();
  static constexpr int pack = box.pack();
  static constexpr int packs = box.width() / pack;

  /// A thread keeps its column and channels and walks down the rows, so that a step costs an addition and a comparison.
  static CONVOLT_INLINE void for_channel_vectors(const TensorArguments& tensor, const Place& origin, auto&& move) {
    constexpr int vectors = box.width() / box.vector;
    constexpr int in_row = vectors * box.columns;
    constexpr int row_lanes = max(1, min(box.rows, threads / in_row));
    const i64 row_stride = tensor.strides.row * (row_lanes * box.row_step);
    CONVOLT_NO_UNROLL
    for (u32 lane = thread_index(); lane < in_row * row_lanes; lane += threads) {
      const int slot = lane % vectors * box.vector;
      const int column = lane / vectors % box.columns;
      const int first_row = row_lanes == 1 ? 0 : lane / in_row;
      const Place at = moved(origin, 0, first_row, column, slot);
      const bool valid = box.holds_channel(slot) && at.channel < tensor.sizes.channel &&
                         inside(at.column, tensor.sizes.column) && inside(at.plane, tensor.sizes.plane);
      u8* image_start = tensor.data + offset_of(at, tensor.strides);
      CONVOLT_NO_UNROLL
      for (int image = 0; image < box.images; ++image, image_start += tensor.strides.image) {
        const int rows = valid && at.image + image < tensor.sizes.image ? tensor.sizes.row : 0;
        u8* global = image_start;
        CONVOLT_UNROLL
        for (int row = 0; row < box.rows; row += row_lanes, global += row_stride) {
          if (row + row_lanes > box.rows && first_row + row >= box.rows) break;
          move(box.offset(image, first_row + row, column, slot), global, inside(at.row + row * box.row_step, rows));
        }
      }
    }
  }

  static CONVOLT_INLINE Place moved(const Place& origin, int image, int row, int column, int slot) {
    return {origin.channel + box.channel_of(slot), origin.column + column * box.column_step,
            origin.row + row * box.row_step, origin.plane, origin.image + image};
  }

  static CONVOLT_INLINE bool has_line(const TensorArguments& tensor, const Place& at) {
    return inside(at.row, tensor.sizes.row) && inside(at.plane, tensor.sizes.plane) && at.image < tensor.sizes.image;
  }

  /// `count` elements in as few registers as they fit; a lone 16-bit element has the low half of one.
  template <int count>
  struct Run {
    Vector<u32, ceil_div(count* box.element(), 4)> words;

    CONVOLT_INLINE void read(const void* address) {
      if constexpr (count * box.element() == 2) {
        words[0] = load<u16>(address);
      } else {
        words = load<decltype(words)>(address);
      }
    }
    CONVOLT_INLINE void write(void* address) const {
      if constexpr (count * box.element() == 2) {
        store(address, static_cast<u16>(words[0]));
      } else {
        store(address, words);
      }
    }

    /// Element `index` of each of `runs`.
    static CONVOLT_INLINE Run across(const auto* runs, int index) {
      Run run;
      CONVOLT_UNROLL
      for (int word = 0; word < ceil_div(count * box.element(), 4); ++word) {
        if constexpr (box.element() == 4) {
          run.words[word] = runs[word].words[index];
        } else {
          const u32 low = runs[2 * word].words[index / 2];
          const u32 high = runs[min(2 * word + 1, count - 1)].words[index / 2];
          run.words[word] = index % 2 == 0 ? (low & 0xffffU) | high << 16 : low >> 16 | (high & 0xffff0000U);
        }
      }
      return run;
    }
  };

  /// A pack of channels by a vector of pixels: what one thread transposes.
  struct Brick {
    int offset;    // in the box
    int column;    // in the box; negative where alignment makes the brick start before it
    int channels;  // how many of the pack are in the tensor; none where the pixels are not
    u8* global;
  };

  static constexpr int bricks(int across) { return packs * box.images * box.rows * across; }

  static CONVOLT_INLINE Brick brick(const TensorArguments& tensor, const Place& origin, u32 index, u32 across,
                                    int lead) {
    const u32 line = index / box.adjacent_packs / across;
    const int column = index / box.adjacent_packs % across * box.vector - lead;
    const int row = line % box.rows;
    const int image = line / box.rows % box.images;
    const int slot = (line / (box.rows * box.images) * box.adjacent_packs + index % box.adjacent_packs) * pack;
    const Place at = moved(origin, image, row, column, slot);
    const bool valid = column < box.columns && has_line(tensor, at) && inside(at.column, tensor.sizes.column);
    const int channels = min(tensor.sizes.channel - at.channel, box.segment_channels - slot % box.segment_width);
    return {box.offset(image, row, column, slot), column, valid ? channels : 0,
            tensor.data + offset_of(at, tensor.strides)};
  }

  /// The channels of a pack that can be the tensor's.
  static constexpr int live = min(pack, box.segment_channels);

  static CONVOLT_INLINE void transpose_in(u8* shared, const TensorArguments& tensor, const Place& origin) {
    constexpr int across = ceil_div(box.columns + box.vector - 1, box.vector);
    constexpr int total = bricks(across);
    // These loads block, so each thread starts as many as its registers hold before it waits for the first.
    constexpr int most = max(1, 40 / (live * ceil_div(vector_bytes, 4)));
    constexpr int batch = ceil_div(ceil_div(total, threads), ceil_div(total, threads * most));
    const int lead = origin.column & (box.vector - 1);
    CONVOLT_NO_UNROLL
    for (u32 first = thread_index(); first < total; first += batch * threads) {
      Run<box.vector> lines[batch][pack] = {};
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        if (first + turn * threads >= total) break;
        const Brick from = brick(tensor, origin, first + turn * threads, across, lead);
        const u8* global = from.global;
        CONVOLT_UNROLL
        for (int channel = 0; channel < live; ++channel, global += tensor.strides.channel) {
          if (channel < from.channels) lines[turn][channel].read(global);
        }
      }
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        if (first + turn * threads >= total) break;
        const Brick to = brick(tensor, origin, first + turn * threads, across, lead);
        CONVOLT_UNROLL
        for (int pixel = 0; pixel < box.vector; ++pixel) {
          if (!inside(to.column + pixel, box.columns)) continue;
          Run<pack>::across(lines[turn], pixel).write(shared + to.offset + pixel * box.pitch);
        }
      }
    }
  }

  static CONVOLT_INLINE void transpose_out(const u8* shared, const TensorArguments& tensor, const Place& origin) {
    constexpr int across = box.columns / box.vector;
    CONVOLT_NO_UNROLL
    for (u32 index = thread_index(); index < bricks(across); index += threads) {
      const Brick part = brick(tensor, origin, index, across, 0);
      Run<pack> pixels[box.vector];
      CONVOLT_UNROLL
      for (int pixel = 0; pixel < box.vector; ++pixel) pixels[pixel].read(shared + part.offset + pixel * box.pitch);
      u8* global = part.global;
      CONVOLT_UNROLL
      for (int channel = 0; channel < live; ++channel, global += tensor.strides.channel) {
        if (channel < part.channels) Run<box.vector>::across(pixels, channel).write(global);
      }
    }
  }

  static CONVOLT_INLINE void fold_in(u8* shared, const TensorArguments& tensor, const Place& origin) {
    constexpr int batch = max(1, min(ceil_div(box.pixels(), threads), 44 / (box.folded_taps * box.segment_channels)));
    const i64 tap_stride = tensor.strides.column * box.folded_dilation;
    CONVOLT_NO_UNROLL
    for (u32 first = thread_index(); first < box.pixels(); first += batch * threads) {
      Run<1> values[batch][box.width()] = {};
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        const u32 pixel = first + turn * threads;
        const Place at =
            moved(origin, pixel / (box.rows * box.columns), pixel / box.columns % box.rows, pixel % box.columns, 0);
        const int columns = pixel < box.pixels() && has_line(tensor, at) ? tensor.sizes.column : 0;
        const u8* global = tensor.data + offset_of(at, tensor.strides);
        CONVOLT_UNROLL
        for (int tap = 0; tap < box.folded_taps; ++tap, global += tap_stride) {
          const bool valid = inside(at.column + tap * box.folded_dilation, columns);
          CONVOLT_UNROLL
          for (int channel = 0; channel < box.segment_channels; ++channel) {
            if (valid)
              values[turn][tap * box.segment_channels + channel].read(global + channel * tensor.strides.channel);
          }
        }
      }
      CONVOLT_UNROLL
      for (int turn = 0; turn < batch; ++turn) {
        const u32 pixel = first + turn * threads;
        if (pixel >= box.pixels()) break;
        CONVOLT_UNROLL
        for (int index = 0; index < packs; ++index) {
          Run<pack>::across(values[turn] + index * pack, 0).write(shared + pixel * box.pitch + index * 16);
        }
      }
    }
  }
};

}  // namespace convolt::tile
