// One thread's way through one part of the tensors: where its vectors lie, and how they move.
#pragma once

#include "families/norm/shape.cuh"
#include "tile/isa/shortcuts.cuh"
#include "tile/numeric.cuh"

namespace convolt::tile {

/// The second pass walks backwards, so that it begins with what the first left in the cache.
enum class Sweep { first, second };

template <NormShape shape>
class NormWalker {
 public:
  using Index = If<shape.wide, i64, int>;
  using Values = Vector<float, shape.vector>;
  using Bits = Packed<shape.dtype, shape.vector>;

  /// One step's inputs, as they lie in memory.
  struct Step {
    Bits bits[norm_inputs];
    Index digits[shape.step_axes()];  // the first counts elements; a ragged one may be negative
    bool present;

    template <NormRole role>
    CONVOLT_INLINE Values values() const {
      if constexpr (shape.has(role)) return unpack<shape.dtype, shape.vector>(bits[role]);
      return {};
    }
  };
  using Slab = Vector<Step, shape.unroll>;

  Index sample;
  Index split;
  Index first_column;  // of the strip
  int width;           // columns of the strip
  int lane;
  int row;

  /// The `owned`th part of a block.
  CONVOLT_INLINE NormWalker(const NormArguments& a, int block, Index owned) : a_(a) {
    const NormTiling& tiling = a.tiling;
    split = tiling.cluster.take_digit(block);
    const Index block_begin = tiling.strips.take_digit(block) * static_cast<Index>(tiling.block_columns);
    const Index block_end = min(block_begin + static_cast<Index>(tiling.block_columns), static_cast<Index>(a.columns));
    const int strip_columns = tiling.lanes * shape.thread_columns();
    first_column = block_begin + tiling.owned_strips.take_digit(owned) * strip_columns;
    width = static_cast<int>(min<Index>(strip_columns, block_end - first_column));
    split += tiling.splits.take_digit(block);
    split += tiling.owned_splits.take_digit(owned);
    sample = block + owned;

    int far = thread_index();
    const int near = tiling.neighbours.take_digit(far);
    lane = shape.across ? near : far;
    row = shape.across ? far : near;
    first_step_ = split * static_cast<Index>(tiling.split_pitch) + row;
    end_step_ = is_active() ? static_cast<Index>(a.steps) : 0;

    Index digits[shape.column_axes()];
    spell(is_active() ? first_column + lane * shape.thread_columns() : 0, a.column_axes, digits);
    CONVOLT_UNROLL
    for (int role = 0; role < norm_roles; ++role) {
      origins_[role] = sample * static_cast<Index>(a.tensors[role].sample) + dot(digits, a.tensors[role].column);
    }
  }

  CONVOLT_INLINE bool is_active() const { return row < a_.tiling.rows && lane * shape.thread_columns() < width; }

  /// False for the overhanging elements of a ragged vector, which may hold anything.
  CONVOLT_INLINE bool holds(const Step& step, int element) const {
    return !shape.ragged || static_cast<Unsigned>(step.digits[0] + element) < static_cast<Unsigned>(a_.run);
  }

  /// Of each of the thread's columns.
  CONVOLT_INLINE float elements_held(const Step& step) const {
    if constexpr (!shape.ragged) return shape.across ? 1 : shape.vector;
    const Index end = min<Index>(step.digits[0] + shape.vector, static_cast<Index>(a_.run));
    return static_cast<float>(max<Index>(end - max<Index>(step.digits[0], 0), 0));
  }

  /// Calls `visit(slab)` for each slab. `prepare()` runs once, while the first loads are in flight. `kept` is where
  /// shared memory holds the slabs that stay on chip, if the kernel has any.
  template <Sweep sweep, bool keeps>
  CONVOLT_INLINE void walk(u8* kept, auto&& prepare, auto&& visit) const {
    constexpr bool second = sweep == Sweep::second;
    int index = second ? a_.tiling.slabs - 1 : 0;
    const auto is_kept = [&] { return keeps && index < a_.tiling.kept_slabs; };
    Slab slab;
    const auto fetch = [&] {
      CONVOLT_UNROLL
      for (int step = 0; step < shape.unroll; ++step) locate(slab[step], index * shape.unroll + step);
      if (second && is_kept()) {
        for_inputs(slab, [&](Step& step, auto role, int slot) {
          step.bits[role.value] = load<Bits>(place(kept, index, slot));
        });
      } else {
        for_inputs(slab, [&](Step& step, auto role, int) { step.bits[role.value] = read<role.value, second>(step); });
      }
    };
    fetch();
    prepare();
    CONVOLT_NO_UNROLL
    while (true) {
      if (!second && is_kept()) {
        for_inputs(slab,
                   [&](Step& step, auto role, int slot) { store(place(kept, index, slot), step.bits[role.value]); });
      }
      visit(slab);
      if (second ? --index < 0 : ++index == a_.tiling.slabs) break;
      fetch();
    }
  }

  template <NormRole role>
  CONVOLT_INLINE void write(const Step& step, const Values& values) const {
    if (shape.access[role] == NormAccess::vector && holds(step, 0) && holds(step, shape.vector - 1)) {
      return store_narrowed<shape.dtype>(address(role, step, 0), values);
    }
    CONVOLT_UNROLL
    for (int element = 0; element < shape.vector; ++element) {
      if (holds(step, element)) store(address(role, step, element), narrow<shape.dtype>(values[element]));
    }
  }

 private:
  using Unsigned = If<shape.wide, u64, u32>;
  static constexpr int lead = shape.has(norm_x) ? norm_x : norm_dy;

  template <int count>
  static CONVOLT_INLINE void spell(Index value, const Radix* radices, Index (&digits)[count]) {
    CONVOLT_UNROLL
    for (int axis = 0; axis < count - 1; ++axis) digits[axis] = radices[axis].take_digit(value);
    digits[count - 1] = value;
  }

  template <int count>
  static CONVOLT_INLINE Index dot(const Index (&digits)[count], const i64* strides, int first = 0) {
    Index offset = 0;
    CONVOLT_UNROLL
    for (int axis = first; axis < count; ++axis) offset += digits[axis] * static_cast<Index>(strides[axis]);
    return offset;
  }

  /// A slab's slots are interleaved by thread, so that they meet no bank conflict.
  static CONVOLT_INLINE u8* place(u8* kept, int slab, int slot) {
    return kept + slab * shape.slab_bytes() + (slot * shape.threads + thread_index()) * shape.vector_bytes();
  }

  static CONVOLT_INLINE void for_inputs(Slab& slab, auto&& body) {
    int slot = 0;
    CONVOLT_UNROLL
    for (int step = 0; step < shape.unroll; ++step) {
      static_for<norm_inputs>([&](auto role) {
        if constexpr (shape.has(decltype(role)::value)) {
          if (slab[step].present) body(slab[step], role, slot);
          ++slot;
        }
      });
    }
  }

  CONVOLT_INLINE void locate(Step& step, int count) const {
    const Index index = first_step_ + count * static_cast<Index>(a_.tiling.step_pitch);
    step.present = index < end_step_;
    spell(index, a_.step_axes, step.digits);
    if constexpr (!shape.across) step.digits[0] *= shape.vector;
    if (shape.ragged && step.present) {
      step.digits[0] -= (origins_[lead] + dot(step.digits, a_.tensors[lead].step, 1)) & (shape.vector - 1);
    }
  }

  CONVOLT_INLINE Index offset(int role, const Step& step, Index element) const {
    const NormTensorArgument& tensor = a_.tensors[role];
    const bool unit = shape.access[role] == NormAccess::vector && shape.vector > 1;
    const Index pitch = unit ? 1 : static_cast<Index>(shape.across ? tensor.column[0] : tensor.step[0]);
    const Index along = shape.across ? element : step.digits[0] + element;
    return origins_[role] + dot(step.digits, tensor.step, !shape.across) + along * pitch;
  }

  CONVOLT_INLINE Element<shape.dtype>* address(int role, const Step& step, Index element) const {
    return static_cast<Element<shape.dtype>*>(a_.tensors[role].data) + offset(role, step, element);
  }

  /// A ragged vector is read whole unless it passes the tensor's end: a wave that gathered each edge would stall there.
  template <int role, bool last_use>
  CONVOLT_INLINE Bits read(const Step& step) const {
    if (shape.access[role] == NormAccess::vector &&
        (!shape.ragged || offset(role, step, shape.vector) <= static_cast<Index>(a_.tensors[role].span))) {
      return last_use && shape.streaming ? load_last_use<Bits>(address(role, step, 0))
                                         : load<Bits>(address(role, step, 0));
    }
    Vector<Element<shape.dtype>, shape.vector> elements;
    CONVOLT_UNROLL
    for (int element = 0; element < shape.vector; ++element) {
      const Index start = step.digits[0];
      const Index nearest =
          shape.ragged ? min(max<Index>(start + element, 0), static_cast<Index>(a_.run) - 1) - start : element;
      elements[element] = load<Element<shape.dtype>>(address(role, step, nearest));
    }
    return bit_cast<Bits>(elements);
  }

  const NormArguments& a_;
  Index origins_[norm_roles];
  Index first_step_;
  Index end_step_;
};

}  // namespace convolt::tile
