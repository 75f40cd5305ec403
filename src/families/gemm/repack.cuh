// Copies a tensor into another order of axes, through a tile in shared memory, with whole runs on both sides.
#pragma once

#include "families/gemm/output.cuh"

namespace convolt::tile::gemm {

template <RepackShape shape>
struct Repack {
  using Arguments = RepackArguments;
  using Item = If<shape.element_bytes == 2, u16, u32>;
  static constexpr int size = shape.element_bytes;
  static constexpr int side = RepackShape::side;
  static constexpr int threads = RepackShape::threads;
  static constexpr int pitch = shape.pitch();
  static_assert(threads == 2 * side);

  static CONVOLT_INLINE void run(const Arguments& arguments) {
    allow_next_kernel();
    locate(arguments.space);
    sync_block();
    const bool along_rows = arguments.source_side == 0;
    with_width<size>(arguments.vector_bytes[0], [&](auto width) {
      using Run = Vector<Item, decltype(width)::value / size>;
      move<Run>(
          [&](int line, int at) {
            const i64 offset = along_rows ? offset_in(0, at, line) : offset_in(0, line, at);
            const bool inside =
                offset >= 0 && is_inside(arguments.space, along_rows ? at : line, along_rows ? line : at);
            return !inside ? Run{} : load<Run>(static_cast<const Item*>(arguments.source) + offset);
          },
          [&](int line, int at, const Run& run) {
            u8* first = along_rows ? cell(at, line) : cell(line, at);
            CONVOLT_UNROLL
            for (u32 index = 0; index < sizeof(Run) / size; ++index)
              store(first + index * (along_rows ? pitch : size), run[index]);
          });
    });
    sync_block();
    with_width<size>(arguments.vector_bytes[1], [&](auto width) {
      constexpr int bytes = decltype(width)::value;
      using Word = If<bytes == 2, u16, u32>;
      using Run = Vector<Word, bytes / sizeof(Word)>;
      move<Run>(
          [&](int row, int column) {
            Run run;
            CONVOLT_UNROLL
            for (u32 index = 0; index < bytes / sizeof(Word); ++index)
              run[index] = load<Word>(cell(row, column) + index * 4);
            return run;
          },
          [&](int row, int column, const Run& run) {
            const i64 offset = offset_in(1, row, column);
            if (offset >= 0) store(static_cast<Item*>(arguments.destination) + offset, run);
          });
    });
  }

 private:
  static CONVOLT_INLINE u8* cell(int row, int column) { return shared_memory() + row * pitch + column * size; }

  /// A table for the source and one for the destination, and a third for the bound, each with the rows and then the
  /// columns.
  static CONVOLT_INLINE u8* slot(int table, int line) { return cell(side, 0) + (table * threads + line) * 8; }
  static CONVOLT_INLINE i64 offset_in(int table, int row, int column) {
    return load<i64>(slot(table, row)) + load<i64>(slot(table, side + column));
  }

  static CONVOLT_INLINE bool is_inside(const Space& space, int row, int column) {
    if constexpr (!shape.padded) return true;
    const i64 coordinate = space.origins[operand_a].at[0] + offset_in(2, row, column);
    return coordinate >= 0 && coordinate < space.limits[operand_a][0];
  }

  static CONVOLT_INLINE void locate(const Space& space) {
    const Work<int> work = space.work(block_index());
    const int which = wave_index() * wave_size / side;
    const int index = (which == 0 ? work.first[0] : work.first[1]) + thread_index() % side;
    i64 offsets[3]{};
    const auto add = [&](int axis, int digit) {
      offsets[0] += space.axes[axis].strides[operand_a] * digit;
      offsets[1] += space.axes[axis].strides[operand_e] * digit;
      offsets[2] += i64{space.axes[axis].steps[operand_a][0]} * digit;
    };
    if (which == 0) space.walk(space.batch, work.batch, add);
    space.walk(space.sides[which], index, add);
    CONVOLT_UNROLL
    for (int table = 0; table < 2 + shape.padded; ++table) {
      store(slot(table, thread_index()), index < space.sides[which].extent ? offsets[table] : absent);
    }
  }

  /// Calls `write(line, at, read(line, at))` for each run of the tile, with several reads in flight.
  template <class Run>
  static CONVOLT_INLINE void move(auto&& read, auto&& write) {
    constexpr int across = side * size / sizeof(Run);
    constexpr int step = threads / across;
    constexpr int group = min(side / step, 8);
    const int at = static_cast<int>(static_cast<u32>(thread_index()) % across * (sizeof(Run) / size));
    CONVOLT_NO_UNROLL
    for (int line = static_cast<int>(static_cast<u32>(thread_index()) / across); line < side; line += group * step) {
      Run runs[group];
      CONVOLT_UNROLL
      for (int pass = 0; pass < group; ++pass) runs[pass] = read(line + pass * step, at);
      CONVOLT_UNROLL
      for (int pass = 0; pass < group; ++pass) write(line + pass * step, at, runs[pass]);
    }
  }
};

}  // namespace convolt::tile::gemm
