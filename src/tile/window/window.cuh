// The skeleton of kernels that keep their input on chip. It walks a block through its tiles, with planes of input
// flowing through a ring in shared memory; a kernel supplies the arithmetic of one tile.
#pragma once

#include "tile/epilogue.cuh"
#include "tile/window/box.cuh"
#include "tile/window/channel_sums.cuh"
#include "tile/window/transpose.cuh"
#include "tile/window/window_shape.cuh"

namespace convolt::tile {

enum class Along { channels, columns };

/// A kernel that uses this has `waits_for_previous_kernel`: the constructor does.
template <WindowShape shape>
class Window {
 public:
  static constexpr DataType dtype = shape.input.dtype;

  explicit CONVOLT_INLINE Window(const WindowArguments& arguments) : arguments_(arguments), part_(block_index()) {
    const int channel_block = arguments.channel_blocks.take_digit(part_);
    input_channel_ = channel_block / shape.output_splits * shape.input.channels();
    output_channel_ = channel_block * shape.output.channels();
    begin_ = part_ * arguments.tiles_in_part + min(part_, arguments.longer_parts);
    end_ = begin_ + arguments.tiles_in_part + (part_ < arguments.longer_parts);
    if (thread_index() < 4) store(zeros() + 4 * thread_index(), 0U);
    if constexpr (shape.uses_tma()) {
      if (thread_index() < slots) barrier_init(barrier(thread_index()), 1);
      if (shape.raw_input.transfer == Transfer::tma && thread_index() == 0) prefetch_map(arguments.input_map);
      if (shape.raw_output.transfer == Transfer::tma && thread_index() == 0) prefetch_map(arguments.output_map);
    }
    wait_for_previous_kernel();
  }

  /// Forward and backward data. `prepare()` runs once, behind the first loads. `compute(phase)` puts one plane of
  /// output.
  CONVOLT_INLINE void produce(auto&& prepare, auto&& compute) {
    walk(prepare, [&] {
      CONVOLT_NO_UNROLL
      for (int phase = 0; phase < shape.depth.phases; ++phase, ++tile_.output.plane) {
        if (phase > 0 && shape.output_slots() < 2) sync_after_stores();
        compute(phase);
        u8* raw = shape.recycles_plane() ? input_box(first_plane_) : raw_output_box(produced_);
        if constexpr (shape.transposes_output()) {
          sync_after_stores();
          BoxTranspose<shape.output, shape.raw_output, shape.threads>::run(output_box(0), raw);
        }
        if constexpr (shape.stores_by_tma()) fence_async_proxy();
        sync_after_stores();
        store_box(raw);
        ++produced_;
      }
    });
    finish_stores();
  }

  /// Weight gradient. `accumulate(dy)` sees each tile. A kernel may go over its tiles more than once.
  CONVOLT_INLINE void consume(auto&& accumulate) {
    const auto bias = [&] { return ChannelSums<shape>(shared_memory() + arguments_.bias_sums_at); };
    if (arguments_.bias_sums != nullptr) bias().clear();
    walk([] {},
         [&] {
           accumulate(output_box(current_ - begin_));
           if (arguments_.bias_sums != nullptr) bias().add(output_box(current_ - begin_));
           sync_block();
         });
    if (arguments_.bias_sums == nullptr) return;
    bias().finish(arguments_.bias_sums + i64{part_} * arguments_.output_sizes.channel + output_channel_,
                  output_channels());
  }

  static CONVOLT_INLINE u8* zeros() { return shared_memory() + shape.zeros_at(); }

  /// The plane that a tap in depth reads.
  CONVOLT_INLINE const u8* plane(int tap) const { return input_box(first_plane_ + shape.depth.offset(tap)); }
  /// False for a tap of another phase, and for one that reads only padding.
  CONVOLT_INLINE bool reads(int tap, int phase = 0) const {
    return shape.depth.phase(tap) == phase &&
           inside(tile_.input.plane + shape.depth.offset(tap), arguments_.input.sizes.plane);
  }

  /// The slow way to an output, counted from the first of some position: `visit(tap, pixel)` for each tap that adds to
  /// it, where `pixel` lacks that position's offset.
  CONVOLT_INLINE void for_each_tap(int depth_phase, int row, int column, auto&& visit) const {
    constexpr WindowAxis height = shape.height;
    constexpr WindowAxis width = shape.width;
    CONVOLT_NO_UNROLL
    for (int index = 0; index < shape.depth.taps * height.taps * width.taps; ++index) {
      const Place tap{0, index % width.taps, index / width.taps % height.taps, index / (height.taps * width.taps), 0};
      if (reads(tap.plane, depth_phase) && height.phase(tap.row) == row % height.phases &&
          width.phase(tap.column) == column % width.phases) {
        visit(tap, plane(tap.plane) +
                       shape.input.offset(0, row / height.phases * height.stride + height.offset(tap.row),
                                          column / width.phases * width.stride + width.offset(tap.column), 0));
      }
    }
  }

  /// How much of the output box is inside the tensor. These may exceed the box.
  CONVOLT_INLINE int images() const { return arguments_.output_sizes.image - tile_.output.image; }
  CONVOLT_INLINE int rows() const {
    return ceil_div(arguments_.output_sizes.row - tile_.output.row, shape.output.row_step);
  }
  CONVOLT_INLINE int columns() const {
    return ceil_div(arguments_.output_sizes.column - tile_.output.column, shape.output.column_step);
  }

  /// Finishes the sums of `count` neighbouring columns or channels, and leaves them in the output box.
  template <Along along, int count>
  CONVOLT_INLINE void put(int image, int row, int column, int slot, Vector<float, count> sums) const {
    constexpr bool columns = along == Along::columns;
    const Place& sizes = arguments_.output_sizes;
    const Place& origin = tile_.output;
    CONVOLT_UNROLL
    for (int index = 0; index < count; ++index) {
      // What hangs over the tensor's edge is never stored, so it may read any element of a D operand.
      const Place at{
          min(origin.channel + shape.output.channel_of(columns ? slot : slot + index), sizes.channel - 1),
          min(origin.column + (columns ? column + index : column) * shape.output.column_step, sizes.column - 1),
          min(origin.row + row * shape.output.row_step, sizes.row - 1), min(origin.plane, sizes.plane - 1),
          min(origin.image + image, sizes.image - 1)};
      sums[index] = finish<shape.epilogue>(sums[index], arguments_.epilogue, [&](auto term) {
        const PerAxis<i64>& strides = arguments_.d_strides[term.value];
        return shape.per_channel_terms >> term.value & 1 ? at.channel * strides.channel : offset_of(at, strides);
      });
    }
    u8* first = output_box(produced_) + shape.output.offset(image, row, column, slot);
    if constexpr (columns || !shape.output.planar) {
      store_narrowed<dtype>(first, sums);
    } else {
      CONVOLT_UNROLL
      for (int index = 0; index < count; ++index) store(first + index * shape.output.pitch, narrow<dtype>(sums[index]));
    }
  }

  /// Reads this block's part of the filter, and calls `keep(place, elements)` for each vector of it. Lanes follow the
  /// order of memory; each keeps its tap and channels, and walks down the output channels.
  CONVOLT_INLINE void read_filter(auto&& keep) const {
    constexpr int vectors = filter.inputs / filter.vector;
    constexpr int in_row = vectors * filter.taps();
    constexpr int row_lanes = max(1, min(filter.outputs, shape.threads / in_row));
    constexpr int batch = min(ceil_div(filter.outputs, row_lanes), filter.vector * size_of(dtype) > 8 ? 12 : 24);
    using Elements = If<filter.vector == 1, Element<dtype>, Vector<u32, ceil_div(filter.vector * size_of(dtype), 4)>>;
    const TensorArguments& tensor = arguments_.filter;
    const int first_output = shape.width.backward ? input_channel_ : output_channel_;
    const int first_input =
        shape.width.backward ? output_channel_ % (shape.output_splits * shape.output.channels()) : 0;
    const int outputs = min(filter.outputs, tensor.sizes.image - first_output);
    const u8* origin = tensor.data + first_output * tensor.strides.image + first_input * tensor.strides.channel;
    CONVOLT_NO_UNROLL
    for (u32 lane = thread_index(); lane < in_row * row_lanes; lane += shape.threads) {
      const int tap = (filter.channels_last ? lane / vectors : lane) % filter.taps();
      const int vector = (filter.channels_last ? lane : lane / filter.taps()) % vectors;
      Place at{vector * filter.vector, tap % filter.columns, tap / filter.columns % filter.rows,
               tap / (filter.rows * filter.columns), row_lanes == 1 ? 0 : static_cast<int>(lane / in_row)};
      const u8* global = origin + offset_of(at, tensor.strides);
      while (at.image < filter.outputs) {
        Elements values[batch] = {};
        CONVOLT_UNROLL
        for (int turn = 0; turn < batch; ++turn, global += row_lanes * tensor.strides.image) {
          if (at.image + turn * row_lanes < outputs) values[turn] = load<Elements>(global);
        }
        CONVOLT_UNROLL
        for (int turn = 0; turn < batch; ++turn, at.image += row_lanes) {
          if (at.image < filter.outputs) keep(at, values[turn]);
        }
      }
    }
  }

  /// Where lane `lane` of a weight gradient leaves its sums, as (output channel, tap, input channel), after `consume`.
  static CONVOLT_INLINE float* lane_sums(int lane) {
    return reinterpret_cast<float*>(shared_memory() + shape.raw_inputs_at()) + lane * shape.filter.count();
  }

  /// This block's share of one of its part's partial sums, and the output channels that it has.
  CONVOLT_INLINE float* partial_sums(int index) const {
    const i64 output = i64{part_ * shape.partial_sums + index} * arguments_.output_sizes.channel + output_channel_;
    return arguments_.partial_sums + output * (filter.taps() * filter.inputs);
  }
  CONVOLT_INLINE int output_channels() const {
    return min(filter.outputs, arguments_.output_sizes.channel - output_channel_);
  }

  /// Adds the lanes' sums in order, and stores them as this block's share of its part.
  CONVOLT_INLINE void store_partial_sums(int lanes) const {
    const int count = output_channels() * filter.taps() * filter.inputs;
    float* sums = partial_sums(0);
    sync_block();
    for (int index = thread_index(); index < count; index += shape.threads) {
      float sum = 0;
      for (int lane = 0; lane < lanes; ++lane) sum += load<float>(lane_sums(lane) + index);
      store(sums + index, sum);
    }
  }

 private:
  static constexpr FilterShape filter = shape.filter;
  static constexpr int slots = shape.input_slots();
  static constexpr int reach = shape.depth.reach();

  struct Tile {
    Place input;
    Place output;
    bool continues;  // its window overlaps that of the tile before it
  };

  static CONVOLT_INLINE u8* barrier(u32 plane) { return shared_memory() + 8 * (plane % slots); }
  static CONVOLT_INLINE u8* raw_input_box(u32 plane) {
    return shared_memory() + shape.raw_inputs_at() + plane % slots * shape.raw_input.bytes();
  }
  static CONVOLT_INLINE u8* raw_output_box(u32 tile) {
    return shared_memory() + shape.raw_outputs_at() + tile % max(1, shape.output_slots()) * shape.raw_output.bytes();
  }
  static CONVOLT_INLINE u8* input_box(u32 plane) {
    if (!shape.transposes_input()) return raw_input_box(plane);
    return shared_memory() + shape.inputs_at() + plane % reach * shape.input.bytes();
  }
  static CONVOLT_INLINE u8* output_box(u32 tile) {
    return shape.transposes_output() ? shared_memory() + shape.output_at() : raw_output_box(tile);
  }

  /// Tiles are numbered with depth fastest, then width, height and batch.
  CONVOLT_INLINE Tile locate(int index) const {
    const int plane = arguments_.depth_tiles.take_digit(index);
    const int across = arguments_.width_tiles.take_digit(index);
    const int down = arguments_.height_tiles.take_digit(index);
    const auto first = [](const WindowAxis& axis, int tile, int step) {
      return tile / axis.interleave * axis.positions * step + tile % axis.interleave;
    };
    const Place& start = arguments_.start;
    const int image = index * shape.input.images;
    return {{input_channel_, start.column + first(shape.width, across, shape.width.stride * shape.input.column_step),
             start.row + first(shape.height, down, shape.height.stride * shape.input.row_step),
             start.plane + plane * shape.depth.stride, image},
            {output_channel_, first(shape.width, across, shape.width.phases * shape.output.column_step),
             first(shape.height, down, shape.height.phases * shape.output.row_step), plane * shape.depth.phases, image},
            shape.advance() < reach && plane > 0};
  }

  CONVOLT_INLINE void walk(auto&& prepare, auto&& visit) {
    if constexpr (shape.uses_tma()) {
      fence_async_proxy();
      sync_block();
    }
    loading_ = begin_;
    loaded_planes_ = ready_planes_;
    CONVOLT_NO_UNROLL
    for (current_ = begin_; current_ < end_; ++current_) {
      tile_ = locate(current_);
      first_plane_ = ready_planes_ - (tile_.continues && current_ > begin_ ? reach - shape.advance() : 0);
      CONVOLT_NO_UNROLL
      while (true) {
        CONVOLT_NO_UNROLL
        while (loaded_planes_ < (shape.transposes_input() ? ready_planes_ : first_plane_) + slots) load_next_plane();
        if (ready_planes_ == first_plane_ + reach) break;
        if (ready_planes_ == 0) prepare();
        receive();
        if (!shape.transposes_input()) break;
      }
      visit();
    }
    allow_next_kernel();
  }

  static CONVOLT_INLINE void finish_stores() {
    if constexpr (shape.stores_by_tma()) {
      if (thread_index() == 0) wait_tma_stores<0>();
    }
  }
  static CONVOLT_INLINE void sync_after_stores() {
    finish_stores();
    sync_block();
  }

  /// Waits for the rest of the window; or, where planes must be transposed, for the next one.
  CONVOLT_INLINE void receive() {
    const u32 plane = ready_planes_;
    wait_copies<slots - (shape.transposes_input() ? 1 : reach)>();
    CONVOLT_NO_UNROLL
    do {
      if constexpr (shape.uses_tma()) barrier_wait(barrier(ready_planes_), ready_planes_ / slots % 2);
      ++ready_planes_;
    } while (!shape.transposes_input() && reach > 1 && ready_planes_ < first_plane_ + reach);
    if (!shape.starts_freely() || plane == 0) {
      if (shape.output_slots() < 2 && (!shape.transposes_output() || shape.recycles_plane())) finish_stores();
      sync_block();
    }

    constexpr bool transposes_dy = shape.weight_gradient && shape.transposes_output();
    if constexpr (shape.transposes_input()) {
      BoxTranspose<shape.raw_input, shape.input, shape.threads>::run(raw_input_box(plane), input_box(plane));
    }
    if constexpr (transposes_dy) {
      if (ready_planes_ == first_plane_ + reach) {
        BoxTranspose<shape.raw_output, shape.output, shape.threads>::run(raw_output_box(current_ - begin_),
                                                                         output_box(0));
      }
    }
    if constexpr (shape.transposes_input() || transposes_dy) sync_block();
  }

  /// A tile's dy travels with the last plane of its window.
  CONVOLT_INLINE void load_next_plane() {
    if (loading_ < end_) {
      Tile tile = locate(loading_);
      if (next_offset_ == 0 && tile.continues && loading_ > begin_) next_offset_ = reach - shape.advance();
      tile.input.plane += next_offset_;
      const bool last = next_offset_ == reach - 1;
      const bool with_dy = shape.weight_gradient && last;
      if constexpr (shape.uses_tma()) {
        const int bytes = tma_bytes(shape.raw_input) + (with_dy ? tma_bytes(shape.raw_output) : 0);
        if (thread_index() == 0) barrier_arrive_expecting(barrier(loaded_planes_), bytes);
      }
      load_box<shape.raw_input>(raw_input_box(loaded_planes_), arguments_.input, arguments_.input_map, tile.input);
      if constexpr (shape.weight_gradient) {
        if (with_dy) {
          load_box<shape.raw_output>(raw_output_box(loading_ - begin_), arguments_.output, arguments_.output_map,
                                     tile.output);
        }
      }
      next_offset_ = last ? 0 : next_offset_ + 1;
      loading_ += last;
    }
    commit_copies();  // even an empty group, so that a fixed number are always in flight
    ++loaded_planes_;
  }

  static constexpr int tma_bytes(const BoxShape& box) {
    return box.transfer == Transfer::tma ? box.lines() * box.row_bytes() : 0;
  }

  template <BoxShape box>
  CONVOLT_INLINE void load_box(u8* shared, const TensorArguments& tensor, const TensorMap& map, const Place& at) const {
    if constexpr (box.transfer != Transfer::tma) {
      BoxCopy<box, shape.threads>::to_shared(shared, tensor, at);
    } else if (thread_index() == 0) {
      tma_load(shared, map, coordinates<box>(tensor, at), barrier(loaded_planes_));
    }
  }

  CONVOLT_INLINE void store_box(const u8* shared) const {
    if constexpr (!shape.stores_by_tma()) {
      BoxCopy<shape.raw_output, shape.threads>::to_global(shared, arguments_.output, tile_.output);
    } else if (thread_index() == 0 && tile_.output.plane < arguments_.output.sizes.plane) {
      tma_store(arguments_.output_map, coordinates<shape.raw_output>(arguments_.output, tile_.output), shared);
      commit_tma_stores();
    }
  }

  /// In a clipped map, the place of the planes is taken by an offset in units of 16 bytes.
  template <BoxShape box>
  static CONVOLT_INLINE Vector<int, 5> coordinates(const TensorArguments& tensor, const Place& at) {
    if (box.planar) return {at.column * box.pixel_columns - box.lead, at.channel, at.row, at.plane, at.image};
    if (!box.clipped) return {at.channel, at.column, at.row, at.plane, at.image};
    const int offset = at.plane * static_cast<int>(tensor.strides.plane >> 4) + at.channel / box.pack();
    return {0, at.column, at.row, inside(at.plane, tensor.sizes.plane) ? offset : -1, at.image};
  }

  const WindowArguments& arguments_;
  int part_;
  int input_channel_;
  int output_channel_;
  int begin_;
  int end_;

  int current_ = 0;
  Tile tile_{};
  // Planes are counted along the stream of them.
  u32 first_plane_ = 0;  // of the current window
  u32 ready_planes_ = 0;
  u32 produced_ = 0;  // planes of output

  int loading_ = 0;      // the tile that the next plane belongs to
  int next_offset_ = 0;  // and its place in that tile's window
  u32 loaded_planes_ = 0;
};

}  // namespace convolt::tile
