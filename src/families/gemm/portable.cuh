// The portable pipeline: a ring of asynchronous copies that feeds any target's multiply-accumulate atom.
#pragma once

#include "families/gemm/output.cuh"
#include "tile/isa/shortcuts.cuh"

namespace convolt::tile::gemm {

/// Brings A or B to shared memory. An element's place is the sum of two entries of tables there, one for its line and
/// one for its k, so that the main loop neither divides nor knows what the descriptor was.
template <PortableShape shape, int operand, class Chains>
class Loader {
  using Index = If<shape.wide, i64, int>;
  static constexpr LoadShape how = shape.loads[operand];
  static constexpr int bounds = how.windowed ? 3 : 0;
  using Entry = Vector<Index, 1 + bounds>;  // an offset, then the coordinates that padding is judged by

  static constexpr int threads = shape.waves[0] * shape.waves[1] * wave_size;
  static constexpr int size = size_of(shape.dtype);
  static constexpr int lines = shape.tile[operand];
  static constexpr bool k_major = how.major == Major::k;
  static constexpr int across = (k_major ? shape.tile_k : lines) / how.vector;  // threads side by side
  static constexpr int down = k_major ? lines : shape.tile_k;
  static constexpr int passes = ceil_div(across * down, threads);
  static constexpr int group = min(passes, 4);  // passes whose entries are read together, ahead of their copies
  static constexpr bool asynchronous = target.vendor == Vendor::nvidia && how.vector * size >= 4;
  using Piece = If<how.vector * size == 2, u16, Vector<u32, max(size* how.vector / 4, 1)>>;
  static constexpr int pitch = shape.pitch(operand);
  static constexpr int stage_bytes = shape.stage_bytes(operand);
  static_assert(threads % across == 0);

 public:
  CONVOLT_INLINE Loader(const PortableArguments& arguments, u8* memory) : arguments_(arguments), memory_(memory) {}

  /// The fragment at (line, k). Kept apart from the lane's place in it, constant parts become immediate offsets.
  template <class Multiplier>
  CONVOLT_INLINE auto fragment(int stage, int wave_line, int line, int k) const {
    const auto address = [&](int i, int j) { return element(stage, wave_line + i, j) + offset_of(line, k); };
    if constexpr (operand == operand_a) {
      return Multiplier::template load_a<how.major>(lane_index(), address);
    } else {
      return Multiplier::template load_b<how.major>(lane_index(), address);
    }
  }

  /// Lines past the end repeat the last ones: their sums are never stored.
  CONVOLT_INLINE void locate_lines(const Work<Index>& work, const Reduction<Index>& reduction) const {
    const Space& space = arguments_.space;
    const Index last = static_cast<Index>(space.sides[operand].extent) - (k_major ? 1 : how.vector);
    CONVOLT_NO_UNROLL
    for (int line = thread_index(); line < lines; line += threads) {
      Place<Index> place = space.line(operand, work.batch, min<Index>(work.first[operand] + line, last));
      CONVOLT_UNROLL
      for (int axis = 0; axis < max_k_axes; ++axis) place.move(space.axes[axis], operand, reduction.first[axis]);
      note(line, place);
    }
  }

  CONVOLT_INLINE void note_k(int slot, const Place<Index>& place) const { note(lines + slot, place); }

  /// Starts to fill a stage with the `k_count` values of k whose entries begin at `slot`, and zeros after them.
  CONVOLT_INLINE void fetch(int stage, int slot, int k_count) {
    if (is_idle()) return;
    const int first_k = lines + slot;
    const Entry fixed = load<Entry>(entry(fast() + (k_major ? first_k : 0)));
    CONVOLT_UNROLL
    for (int first = 0; first < passes; first += group) {
      i64 offsets[group];
      bool valid[group];
      CONVOLT_UNROLL
      for (int index = 0; index < group; ++index) {
        const Entry moving = load<Entry>(entry(slow(first + index) + (k_major ? 0 : first_k)));
        offsets[index] = fixed[0] + moving[0];
        valid[index] = is_inside(fixed, moving);
        valid[index] &= (k_major ? fast() : slow(first + index)) < k_count;
        valid[index] = valid[index] && Chains::template follow<operand>(offsets[index]);
      }
      CONVOLT_UNROLL
      for (int index = 0; index < group; ++index) {
        const auto* source = static_cast<const Element<shape.dtype>*>(arguments_.operands[operand]) + offsets[index];
        if constexpr (asynchronous) {
          copy_async<how.vector * size>(destination(stage, first + index), source, valid[index]);
        } else {
          fetched_[first + index] = valid[index] ? load_global<Piece>(source) : Piece{};
        }
      }
    }
  }

  /// What no asynchronous copy can bring waits in registers while a stage is multiplied.
  CONVOLT_INLINE void deposit(int stage) const {
    if constexpr (!asynchronous) {
      if (is_idle()) return;
      CONVOLT_UNROLL
      for (int pass = 0; pass < passes; ++pass) store(destination(stage, pass), fetched_[pass]);
    }
  }

 private:
  static constexpr int offset_of(int line, int k) { return (k_major ? line * pitch + k : k * pitch + line) * size; }
  CONVOLT_INLINE u8* element(int stage, int line, int k) const {
    return memory_ + stage * stage_bytes + offset_of(line, k);
  }
  CONVOLT_INLINE u8* entry(int index) const { return memory_ + shape.stages * stage_bytes + index * sizeof(Entry); }

  CONVOLT_INLINE void note(int index, const Place<Index>& place) const {
    Entry value{static_cast<Index>(place.offset)};
    CONVOLT_UNROLL
    for (int bound = 0; bound < bounds; ++bound) value[1 + bound] = place.at[bound];
    store(entry(index), value);
  }

  CONVOLT_INLINE bool is_inside(const Entry& one, const Entry& other) const {
    using Unsigned = If<shape.wide, u64, u32>;
    bool inside = true;
    CONVOLT_UNROLL
    for (int bound = 0; bound < bounds; ++bound) {
      inside &= static_cast<Unsigned>(one[1 + bound] + other[1 + bound]) <
                static_cast<Unsigned>(arguments_.space.limits[operand][bound]);
    }
    return inside;
  }

  // A thread keeps one place along a stage's contiguous axis, and moves along the other with each pass.
  static CONVOLT_INLINE int fast() { return static_cast<int>(static_cast<u32>(thread_index()) % across) * how.vector; }
  static CONVOLT_INLINE int slow(int pass) {
    return static_cast<int>(static_cast<u32>(thread_index()) / across) + pass * (threads / across);
  }
  static CONVOLT_INLINE bool is_idle() { return across * down < threads && slow(0) >= down; }
  CONVOLT_INLINE u8* destination(int stage, int pass) const {
    return (k_major ? element(stage, slow(0), fast()) : element(stage, fast(), slow(0))) +
           pass * (threads / across) * pitch * size;
  }

  const PortableArguments& arguments_;
  u8* memory_;
  Piece fetched_[asynchronous ? 1 : passes];
};

template <PortableShape shape, class Chains>
struct Portable {
  using Arguments = PortableArguments;
  using Index = If<shape.wide, i64, int>;
  using Multiplier = Atom<shape.dtype>;
  using A = Loader<shape, operand_a, Chains>;
  using B = Loader<shape, operand_b, Chains>;

  static constexpr int threads = shape.waves[0] * shape.waves[1] * wave_size;
  static constexpr int down = shape.tile[0] / shape.waves[0] / fragment_side;  // a wave's fragments
  static constexpr int across = shape.tile[1] / shape.waves[1] / fragment_side;
  static constexpr int k_table_length = PortableShape::k_table_length;
  using Sums = typename Multiplier::C[down][across];

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    const Space& space = arguments.space;
    CONVOLT_NO_UNROLL
    for (Index id = block_index(); id < static_cast<Index>(space.order.count); id += block_count()) {
      const Work<Index> work = space.work(id);
      Sums sums{};
      accumulate(arguments, work, sums);
      allow_next_kernel();
      sync_block();
      write(arguments, id, work, sums);
      sync_block();
    }
  }

 private:
  static CONVOLT_INLINE int wave_row() { return wave_index() / shape.waves[1] * down * fragment_side; }
  static CONVOLT_INLINE int wave_column() { return wave_index() % shape.waves[1] * across * fragment_side; }

  static CONVOLT_INLINE void accumulate(const Arguments& arguments, const Work<Index>& work, Sums& sums) {
    const Space& space = arguments.space;
    constexpr int a_bytes = shape.operand_bytes(operand_a);
    constexpr int b_bytes = shape.operand_bytes(operand_b);
    A a(arguments, shared_memory());
    B b(arguments, shared_memory() + a_bytes);
    auto* radices = reinterpret_cast<Radix*>(shared_memory() + a_bytes + b_bytes);

    const Reduction<Index> reduction = space.reduction(work);
    a.locate_lines(work, reduction);
    b.locate_lines(work, reduction);
    Index length = 1;
    Index my_count = 0;
    CONVOLT_UNROLL
    for (int axis = 0; axis < max_k_axes; ++axis) {
      length *= reduction.count[axis];
      if (axis == thread_index()) my_count = reduction.count[axis];
    }
    if (thread_index() < max_k_axes) {
      const Radix& whole = space.axes[thread_index()].radix;
      store(radices + thread_index(), my_count == whole.length ? whole : Radix::of(my_count));
    }
    sync_block();

    // The table of k has two halves: one is filled while the other is read.
    const Range<Index> range = space.share<Index>(work, ceil_div(length, shape.tile_k));
    const Index steps = range.end - range.begin;
    const Index k_begin = range.begin * shape.tile_k;
    const auto locate_k = [&](Index first) {
      CONVOLT_NO_UNROLL
      for (int slot = thread_index(); slot < k_table_length; slot += threads) {
        Index k = k_begin + first + slot;
        Place<Index> in_a{};
        Place<Index> in_b{};
        CONVOLT_NO_UNROLL
        for (int axis = 0; axis < space.k_axes; ++axis) {
          const Index digit = load<Radix>(radices + axis).take_digit(k);
          in_a.move(space.axes[axis], operand_a, digit);
          in_b.move(space.axes[axis], operand_b, digit);
        }
        a.note_k(static_cast<int>(first & k_table_length) + slot, in_a);
        b.note_k(static_cast<int>(first & k_table_length) + slot, in_b);
      }
    };
    if (steps == 0) return;
    locate_k(0);

    constexpr int ahead = shape.stages - 1;
    const int row = wave_row();
    const int column = wave_column();
    int filling = 0;
    Sums earlier{};
    CONVOLT_NO_UNROLL
    for (Index step = 0; step < steps + ahead; ++step) {
      wait_copies<ahead - 1>();
      sync_block();
      const Index k = step * shape.tile_k;
      const int oldest = filling == ahead ? 0 : filling + 1;
      if (step < steps) {
        const int slot = static_cast<int>(k & (2 * k_table_length - 1));
        const int k_count = static_cast<int>(min<Index>(length - k_begin - k, shape.tile_k));
        a.fetch(filling, slot, k_count);
        b.fetch(filling, slot, k_count);
        if (slot % k_table_length == 0 && k + k_table_length < steps * shape.tile_k) locate_k(k + k_table_length);
      }
      commit_copies();
      if (step >= ahead) multiply(a, b, oldest, row, column, sums);
      if (step < steps) {
        a.deposit(filling);
        b.deposit(filling);
      }
      filling = oldest;
      if constexpr (shape.chain_steps > 0) {
        if (step % shape.chain_steps == 0) set_aside(earlier, sums);
      }
    }
    if constexpr (shape.chain_steps > 0) set_aside(sums, earlier);
  }

  static CONVOLT_INLINE void set_aside(Sums& total, Sums& part) {
    CONVOLT_UNROLL
    for (int index = 0; index < down * across; ++index) {
      add_to(total[index / across][index % across], part[index / across][index % across]);
      part[index / across][index % across] = {};
    }
  }

  static CONVOLT_INLINE void multiply(const A& a, const B& b, int stage, int row, int column, Sums& sums) {
    CONVOLT_UNROLL
    for (int k = 0; k < shape.tile_k; k += Multiplier::k) {
      typename Multiplier::B columns[across];
      CONVOLT_UNROLL
      for (int j = 0; j < across; ++j)
        columns[j] = b.template fragment<Multiplier>(stage, column, j * fragment_side, k);
      CONVOLT_UNROLL
      for (int i = 0; i < down; ++i) {
        const auto rows = a.template fragment<Multiplier>(stage, row, i * fragment_side, k);
        CONVOLT_UNROLL
        for (int j = 0; j < across; ++j) Multiplier::multiply(sums[i][j], rows, columns[j]);
      }
    }
  }

  /// Calls `visit(sums, row, column)` for each of this wave's fragments.
  static CONVOLT_INLINE void for_each_fragment(const Sums& sums, auto&& visit) {
    const int row = wave_row();
    const int column = wave_column();
    CONVOLT_UNROLL
    for (int index = 0; index < down * across; ++index) {
      const int i = index % down;
      const int j = index / down;
      visit(sums[i][j], row + i * fragment_side, column + j * fragment_side);
    }
  }

  static CONVOLT_INLINE void write(const Arguments& arguments, Index id, const Work<Index>& work, const Sums& sums) {
    constexpr int rows = shape.tile[0];
    constexpr int columns = shape.tile[1];
    if constexpr (shape.output.partial) {
      for_each_fragment(sums, [&](const auto& fragment, int row, int column) {
        const i64 index = (i64{id} * rows + row) / fragment_side * (columns / fragment_side) + column / fragment_side;
        leave_partial(arguments.output, index, fragment);
      });
    } else {
      constexpr int staging_bytes = shape.staging_bytes();
      const Output<shape.output, rows, columns, Chains> output{arguments.space, arguments.output,
                                                               shared_memory() + staging_bytes};
      const Staged<rows, columns * size_of(shape.dtype)> staged{shared_memory()};
      output.locate(work.batch, work.first[0], work.first[1], thread_index(), threads);
      if constexpr (shape.output.epilogue.term_count > 0) sync_block();
      for_each_fragment(sums, [&](const auto& fragment, int row, int column) {
        output.template stage<false>(staged, output.finished(fragment, row, column), row, column);
      });
      sync_block();
      output.template drain<false, threads>(staged, 0, 0, thread_index());
    }
  }
};

}  // namespace convolt::tile::gemm
