// How every pipeline's sums reach E: through the epilogue, into shared memory, and from there in whole runs.
#pragma once

#include "families/gemm/shapes.cuh"
#include "tile/atom.cuh"
#include "tile/epilogue.cuh"

namespace convolt::tile::gemm {

/// In a table of offsets, a line that does not exist. Any sum with it is negative.
constexpr i64 absent = -(i64{1} << 61);

/// Calls `body(Constant<bytes>{})`, for a power of two from `least` to 16 that is known only at run time.
template <int least>
CONVOLT_INLINE void with_width(int bytes, auto&& body) {
  static_for<4>([&](auto power) {
    constexpr int width = 2 << decltype(power)::value;
    if constexpr (width >= least) {
      if (bytes == width) body(Constant<width>{});
    }
  });
}

template <int bytes>
using Bytes = If<bytes == 2, u16, Vector<u32, max(bytes / 4, 1)>>;

/// A matrix in shared memory as the copy engine lays it out: in slabs up to 128 bytes wide, each of them swizzled.
template <int line_count, int line_bytes>
struct Staged {
  static constexpr int lines = line_count;
  static constexpr int width = line_bytes;
  static constexpr int slab_width = min(width & -width, 128);
  static constexpr int slab_bytes = lines * slab_width;

  u8* base;

  CONVOLT_INLINE u8* at(u32 line, u32 byte) const {
    const u32 in_slab = line * slab_width + byte % slab_width;
    return base + byte / slab_width * slab_bytes + (in_slab ^ (in_slab >> 7) % (slab_width / 16) << 4);
  }
};

/// A fragment's partial sums lie in the order of the lanes that hold them.
template <class C>
CONVOLT_INLINE void store_partial(float* partials, i64 fragment, const C& sums) {
  float* address = partials + fragment * (fragment_side * fragment_side) + lane_index() * 4;
  CONVOLT_UNROLL
  for (int sum = 0; sum < static_cast<int>(sizeof(C) / 4); sum += 4) {
    store(address + sum * wave_size, Vector<float, 4>{sums[sum], sums[sum + 1], sums[sum + 2], sums[sum + 3]});
  }
}

template <class C>
CONVOLT_INLINE C load_partial(const float* partials, i64 fragment) {
  const float* address = partials + fragment * (fragment_side * fragment_side) + lane_index() * 4;
  C sums;
  CONVOLT_UNROLL
  for (int sum = 0; sum < static_cast<int>(sizeof(C) / 4); sum += 4) {
    const auto four = load<Vector<float, 4>>(address + sum * wave_size);
    CONVOLT_UNROLL
    for (int index = 0; index < 4; ++index) sums[sum + index] = four[index];
  }
  return sums;
}

template <class C>
CONVOLT_INLINE void add_to(C& sums, const C& part) {
  CONVOLT_UNROLL
  for (int sum = 0; sum < static_cast<int>(sizeof(C) / 4); ++sum) sums[sum] += part[sum];
}

/// Leaves a fragment in the workspace, on top of what earlier slices of k have left there.
template <class C>
CONVOLT_INLINE void leave_partial(const OutputArguments& output, i64 fragment, C sums) {
  if (output.adds_to_partials) add_to(sums, load_partial<C>(output.partials, fragment));
  store_partial(output.partials, fragment, sums);
}

/// A part of the output, `rows` by `columns`, and the tables in shared memory that place it in E and in each D.
template <OutputShape shape, int rows, int columns, class Chains>
struct Output {
  using Layout = Atom<shape.dtype>;
  using Sums = Vector<float, Layout::sums>;
  static constexpr int lines = rows + columns;
  static constexpr int terms = shape.epilogue.term_count;
  static constexpr int size = size_of(shape.dtype);

  const Space& space;
  const OutputArguments& arguments;
  u8* tables;

  /// Fills the tables, shared out among `threads` threads.
  template <class Index>
  CONVOLT_INLINE void locate(Index batch, Index row, Index column, int thread, int threads) const {
    constexpr int begin = shape.is_tabled(Varies::rows) ? 0 : rows;
    constexpr int end = shape.is_tabled(Varies::columns) ? lines : rows;
    CONVOLT_NO_UNROLL
    for (int line = begin + thread; line < end; line += threads) {
      locate_line(line, batch, line < rows ? row + line : column + line - rows);
    }
  }

  /// The epilogue of the fragment at (row, column).
  CONVOLT_INLINE Sums finished(Sums sums, int row, int column) const {
    CONVOLT_UNROLL
    for (int sum = 0; sum < Layout::sums; ++sum) {
      const int i = row + Layout::row(lane_index(), sum);
      const int j = column + Layout::column(lane_index(), sum);
      sums[sum] = finish_with<shape.epilogue>(sums[sum], arguments.epilogue, [&](auto term) {
        constexpr int index = decltype(term)::value;
        const u8* table = table_of<index>();
        if constexpr (shape.varies[index] == Varies::both) {
          return term_at<index>(load<i64>(table + i * 8) + load<i64>(table + (rows + j) * 8));
        } else {
          return load<float>(table + (shape.varies[index] == Varies::rows ? i : j) * 4);
        }
      });
    }
    return sums;
  }

  /// Rounds a fragment into a staged matrix, whose lines are its rows, or its columns if `transposed`.
  template <bool transposed>
  static CONVOLT_INLINE void stage(const auto& staged, const Sums& sums, int row, int column) {
    constexpr int run = transposed ? 1 : min(Layout::run, 16 / size);
    CONVOLT_UNROLL
    for (int sum = 0; sum < Layout::sums; sum += run) {
      const int i = row + Layout::row(lane_index(), sum);
      const int j = column + Layout::column(lane_index(), sum);
      Vector<float, run> values;
      CONVOLT_UNROLL
      for (int index = 0; index < run; ++index) values[index] = sums[sum + index];
      store_narrowed<shape.dtype>(transposed ? staged.at(j, i * size) : staged.at(i, j * size), values);
    }
  }

  /// Copies a staged matrix to E at (row, column), shared out among `threads` threads.
  template <bool transposed, int threads, class Matrix>
  CONVOLT_INLINE void drain(const Matrix& staged, int row, int column, int thread) const {
    const int first_line = transposed ? rows + column : row;
    const int first_across = transposed ? row : rows + column;
    with_width<size>(arguments.vector_bytes, [&](auto width) {
      constexpr int bytes = decltype(width)::value;
      constexpr int across = Matrix::width / bytes;
      constexpr int passes = ceil_div(Matrix::lines * across, threads);
      constexpr int group = min(passes, 4);  // loads that are in flight together
      static_assert(threads % across == 0 && passes % group == 0);
      const u32 byte = static_cast<u32>(thread) % across * bytes;
      const i64 along = entry(first_across + byte / size);
      CONVOLT_NO_UNROLL
      for (u32 line = static_cast<u32>(thread) / across; line < Matrix::lines; line += group * threads / across) {
        Bytes<bytes> values[group];
        i64 offsets[group];
        CONVOLT_UNROLL
        for (int pass = 0; pass < group; ++pass) {
          values[pass] = load<Bytes<bytes>>(staged.at(line + pass * threads / across, byte));
          offsets[pass] = along + entry(first_line + line + pass * threads / across);
        }
        CONVOLT_UNROLL
        for (int pass = 0; pass < group; ++pass) put(offsets[pass], values[pass]);
      }
    });
  }

  /// Stores the fragment at (0, 0) straight from registers.
  CONVOLT_INLINE void scatter(const Sums& sums) const {
    CONVOLT_UNROLL
    for (int sum = 0; sum < Layout::sums; ++sum) {
      put(entry(Layout::row(lane_index(), sum)) + entry(rows + Layout::column(lane_index(), sum)),
          narrow<shape.dtype>(sums[sum]));
    }
  }

 private:
  CONVOLT_INLINE i64 entry(int line) const { return load<i64>(tables + line * 8); }

  template <int term>
  CONVOLT_INLINE u8* table_of() const {
    constexpr int start = shape.table_start(term, rows, columns);
    return tables + start;
  }

  /// What is absent is never stored, so any value will do; loads that no condition guards can be in flight together.
  template <int term>
  CONVOLT_INLINE float term_at(i64 offset) const {
    offset = max<i64>(offset, 0);
    return Chains::template follow<3 + term>(offset) ? load_term<shape.epilogue, term>(arguments.epilogue, offset) : 0;
  }

  CONVOLT_INLINE void put(i64 offset, const auto& value) const {
    if (offset < 0 || !Chains::template follow<operand_e>(offset)) return;
    store(static_cast<Element<shape.dtype>*>(arguments.e) + offset, value);
  }

  template <class Index>
  CONVOLT_INLINE void locate_line(int line, Index batch, Index index) const {
    const int side = line < rows ? 0 : 1;
    Place<Index> place = space.matrix(operand_e, batch);
    i64 d[max(terms, 1)];
    const auto move_terms = [&](int axis, Index digit) {
      CONVOLT_UNROLL
      for (int term = 0; term < terms; ++term) {
        d[term] += arguments.term_strides[(axis - max_k_axes + 1) * terms + term] * digit;
      }
    };
    CONVOLT_UNROLL
    for (int term = 0; term < terms; ++term) d[term] = arguments.term_strides[term];
    if constexpr (terms > 0) space.walk(space.batch, batch, move_terms);

    // Where a row's entry and a column's are added, only the row's holds the matrix's own offset.
    if (side == 1) place.offset = 0;
    static_for<terms>([&](auto term) {
      constexpr Varies varies = shape.varies[decltype(term)::value];
      if (side == 1 && varies == Varies::both) d[term.value] = 0;
    });
    space.walk(space.sides[side], index, [&](int axis, Index digit) {
      place.move(space.axes[axis], operand_e, digit);
      move_terms(axis, digit);
    });

    bool exists = index < static_cast<Index>(space.sides[side].extent);
    CONVOLT_UNROLL
    for (int bound = 0; bound < max_coordinates; ++bound) {
      const bool within = place.at[bound] >= 0 && place.at[bound] < static_cast<Index>(space.limits[operand_e][bound]);
      exists = exists && (within || (arguments.judged[side] >> bound & 1) == 0);
    }
    if constexpr (!shape.by_copy_engine) store(tables + line * 8, exists ? place.offset : absent);
    static_for<terms>([&](auto term) {
      constexpr int which = decltype(term)::value;
      const i64 offset = exists ? d[which] : absent;
      if constexpr (shape.varies[which] == Varies::both) {
        store(table_of<which>() + line * 8, offset);
      } else if (side == static_cast<int>(shape.varies[which])) {
        store(table_of<which>() + (line - side * rows) * 4, term_at<which>(offset));
      }
    });
  }
};

}  // namespace convolt::tile::gemm
