// What the host and the GEMM's kernels agree on: the choices that are compiled in, the arguments, and shared memory.
#pragma once

#include "families/gemm/space.cuh"
#include "tile/epilogue_shape.cuh"

namespace convolt::tile::gemm {

constexpr int fragment_side = 16;     // sums leave a main loop in fragments of 16 by 16
constexpr int max_term_strides = 56;  // what is left of the 4 KiB that a kernel's arguments may take

/// The sides of the output that a D operand varies along.
enum class Varies { rows, columns, both };

struct OutputShape {
  DataType dtype;
  int partial;  // f32 sums go to the workspace, and all below is left to the kernel that adds them up
  int by_copy_engine;
  EpilogueShape epilogue;
  Varies varies[max_terms];

  /// Whether a table has entries for the rows, or for the columns.
  constexpr bool is_tabled(Varies side) const {
    for (int term = 0; term < epilogue.term_count; ++term) {
      if (varies[term] == side || varies[term] == Varies::both) return true;
    }
    return !partial && !by_copy_engine;
  }

  /// Tables hold the offset of each row and each column of a tile, in E and then in each D; but of a D that varies
  /// along one side alone, they hold the values.
  constexpr int table_start(int term, int rows, int columns) const {
    int bytes = partial || by_copy_engine ? 0 : 8 * (rows + columns);
    for (int before = 0; before < term; ++before) {
      bytes +=
          varies[before] == Varies::both ? 8 * (rows + columns) : 4 * (varies[before] == Varies::rows ? rows : columns);
    }
    return bytes;
  }
  constexpr int table_bytes(int rows, int columns) const { return table_start(epilogue.term_count, rows, columns); }
};

struct OutputArguments {
  void* e;
  float* partials;
  int adds_to_partials;
  int vector_bytes;  // of the runs that are contiguous and aligned in E
  int judged[2];     // masks of E's coordinates that a row, and a column, must keep inside their limits
  EpilogueArguments epilogue;
  i64 term_strides[max_term_strides];  // each term's origin, then each term's stride for each axis after k's
};

/// How the portable pipeline reads A or B.
struct LoadShape {
  Major major;
  int vector;    // elements in one access
  int windowed;  // it has padding
};

struct PortableShape {
  DataType dtype;
  int tile[2];  // rows, columns
  int tile_k;
  int waves[2];
  int stages;
  int wide;         // indices have 64 bits
  int chain_steps;  // if not 0, the matrix units' sums are set aside, and start again, after this many steps
  LoadShape loads[2];
  OutputShape output;

  static constexpr int k_table_length = 128;

  /// Elements between a stage's lines, padded so that fragments are read without bank conflicts.
  constexpr int pitch(int operand) const {
    return loads[operand].major == Major::k ? tile_k + 16 / size_of(dtype) : tile[operand] + 8;
  }
  constexpr int stage_bytes(int operand) const {
    return (loads[operand].major == Major::k ? tile[operand] : tile_k) * pitch(operand) * size_of(dtype);
  }
  constexpr int entry_bytes(int operand) const { return (wide ? 8 : 4) * (loads[operand].windowed ? 4 : 1); }
  constexpr int operand_bytes(int operand) const {
    return stages * stage_bytes(operand) + (tile[operand] + 2 * k_table_length) * entry_bytes(operand);
  }
  constexpr int staging_bytes() const { return output.partial ? 0 : tile[0] * tile[1] * size_of(dtype); }
  /// The output takes the operands' place once they are done with.
  constexpr int shared_bytes() const {
    return max<int>(operand_bytes(0) + operand_bytes(1) + max_k_axes * sizeof(Radix),
                    staging_bytes() + output.table_bytes(tile[0], tile[1]));
  }
};

struct PortableArguments {
  const void* operands[2];
  Space space;
  OutputArguments output;
};

struct SumShape {
  int wide;
  OutputShape output;

  static constexpr int waves = 8;
  static constexpr int wave_sum_bytes = fragment_side * fragment_side * 4;
  constexpr int wave_bytes() const { return wave_sum_bytes + output.table_bytes(fragment_side, fragment_side); }
};

struct SumArguments {
  Radix fragments_across;  // in a tile
  Radix fragments_down;
  i64 fragments;  // in one split
  int ways;       // waves that share a fragment's splits
  Space space;
  OutputArguments output;
};

enum class Input { none, a, b };

struct HopperShape {
  DataType dtype;
  int blocks;   // of 64 rows, in one warpgroup
  int columns;  // of one wgmma, and of the tile
  int depth;    // wgmmas along k in one step
  int ping_pong;
  Major majors[2];
  Input held;      // the one whose stage is a patch, which serves several taps
  Input summed;    // the one whose lines are also added up along k
  int transposed;  // E is contiguous along the rows
  OutputShape output;

  static constexpr int consumers = 2;
  static constexpr int threads = 128 * (1 + consumers);
  static constexpr int block_rows = 64;
  static constexpr int max_blocks = 4;  // in a tile
  static constexpr int max_stages = 16;
  static constexpr int held_axes = 2;  // the first of k
  static constexpr int tickets = 3;    // of one warpgroup
  static constexpr int max_store_boxes = 32;
  static constexpr int ones_columns = 8;  // of the matrix that a summed input is multiplied by

  constexpr int rows() const { return blocks * block_rows; }
  /// Of 64 lines, that one warpgroup adds up.
  constexpr int summed_blocks() const {
    return summed == Input::a ? blocks : summed == Input::b ? columns / block_rows : 0;
  }
  constexpr int ones_bytes() const { return summed == Input::none ? 0 : ones_columns * 32; }
  /// Sums are staged in units of 64 rows by this many columns.
  constexpr int unit_columns() const { return min(columns & -columns, 128 / size_of(dtype)); }
  constexpr int unit_bytes() const { return block_rows * unit_columns() * size_of(dtype); }
  constexpr int units() const { return blocks * columns / unit_columns(); }
  /// A box that the copy engine stores is at most 128 bytes wide.
  constexpr int unit_boxes() const { return transposed ? block_rows * size_of(dtype) / 128 : 1; }
  constexpr int store_boxes() const { return output.by_copy_engine ? units() * unit_boxes() : 1; }
  /// Of one warpgroup.
  constexpr int table_bytes() const { return output.table_bytes(rows(), columns); }
  /// Barriers and tickets.
  constexpr int office_bytes() const { return 704 + consumers * tickets * (64 + 32 * store_boxes()); }
};

/// How the stages of A or B are filled, and how wgmma reads them.
struct Feed {
  int offset;  // of the ring in shared memory
  Divider stages;
  int stage_bytes;
  int burst;        // stages whose copies start together
  Divider pieces;   // copies that fill a stage
  int piece_lines;  // the rows or columns of the tile that one covers
  int piece_bytes;

  /// The rank of an im2col map, or 0. For one, coordinates 1 to 3 are a tap's offsets, and 4 counts pixels.
  int im2col_rank;
  int corner[3];
  int pixel_steps[3];
  Divider pixel_lengths[3];

  u64 descriptor;  // of a matrix at address 0. Offsets from it count 16 bytes
  int depth_offset;
  int tap_offsets[HopperShape::held_axes];
};

/// The warpgroups that see the same lines take the steps in turn, and each leaves one part of the lines' sums.
struct LineSumsArguments {
  float* parts;  // (split, sharer, batch, line)
  u64 ones;      // the descriptor of that matrix, were shared memory at address 0
  int ones_offset;
  int block_offset;  // from one block of lines to the next
  int sharers;
  int lines;
};

struct HopperArguments {
  TensorMap maps[3];
  Feed feeds[2];
  int block_offsets[HopperShape::max_blocks];  // in A's stage
  Divider blocks;
  int staged_units;  // at once, by one warpgroup
  int staging_offset;
  int tables_offset;
  int office_offset;
  LineSumsArguments line_sums;
  Space space;
  OutputArguments output;
};

/// A copy from A to E. E is contiguous along the columns; A along either side.
struct RepackArguments {
  const void* source;
  void* destination;
  int source_side;
  int vector_bytes[2];  // of the source and of the destination
  Space space;
};

struct RepackShape {
  int element_bytes;
  int padded;  // A has one bound, outside which it reads as zero

  static constexpr int side = 64;
  static constexpr int threads = 128;
  /// An odd number of words, so that a column is spread over the banks.
  constexpr int pitch() const { return side * element_bytes + 4; }
  constexpr int shared_bytes() const { return side * pitch() + (padded ? 6 : 4) * side * 8; }
};

}  // namespace convolt::tile::gemm
