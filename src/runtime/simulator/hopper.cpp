// Models of wgmma, stmatrix and the copy engine's im2col mode, from the PTX manual.
#include "runtime/simulator/hopper.cuh"

#include <fmt/format.h>

#include <cstring>

#include "runtime/simulator/tma.hpp"

namespace convolt::sim {
namespace {

/// Reads `lines` rows or columns of a matrix that a descriptor points at, from `first` on, as [k][line].
std::vector<float> read_matrix(const WgmmaOperands& operands, int operand, int first, int lines) {
  const tile::u64 descriptor = operands.descriptors[operand];
  const auto field = [&](int bit) { return static_cast<u32>(descriptor >> bit & 0x3fff) * 16; };
  const u32 start = field(0);
  const u32 leading = field(16);
  const u32 stride = field(32);
  const int width = 256 >> (descriptor >> 62);  // of the swizzle
  if (width == 256 || (descriptor & 0x3fffc000c000c000) != 0) {
    fault(fmt::format("wgmma's descriptor {:#x} has no swizzle, or has bits outside its fields", descriptor));
  }
  const int size = size_of(operands.type);
  const bool k_major = operands.majors[operand] == tile::Major::k;
  if (!k_major && size != 2) fault("wgmma transposes only 16-bit types");

  const int run = 16 / size;
  const int depth = 2 * run;
  std::vector<float> matrix(static_cast<std::size_t>(depth) * lines);
  for (int k = 0; k < depth; k += k_major ? run : 1) {
    for (int index = 0; index < lines; index += k_major ? 1 : run) {
      const int line = first + index;
      const u32 address = k_major
                              ? line / 8 * stride + line % 8 * width + k * size
                              : line * size / width * leading + line * size % width + k / 8 * stride + k % 8 * width;
      const u8* piece = tile::shared_memory() + swizzled(start + address, width);
      check_shared(piece, 16, 16);
      for (int element = 0; element < run; ++element) {
        matrix[k * lines + index + element * (k_major ? lines : 1)] = matrix_element(operands.type, piece, element);
      }
    }
  }
  return matrix;
}

/// A warp's 16 rows of the product. `sums` has each lane's registers.
void multiply(const WgmmaOperands& operands, int warp, const std::array<float*, 32>& sums) {
  const std::vector<float> a = read_matrix(operands, 0, warp * 16, 16);
  const std::vector<float> b = read_matrix(operands, 1, 0, operands.columns);
  for (int row = 0; row < 16; ++row) {
    for (int first = 0; first < operands.columns; first += 8) {
      float product[8]{};
      for (std::size_t k = 0; k < a.size() / 16; ++k) {
        for (int j = 0; j < 8; ++j) product[j] += a[k * 16 + row] * b[k * operands.columns + first + j];
      }
      for (int j = 0; j < 8; ++j) {
        float& sum = sums[row % 8 * 4 + j / 2][first / 2 + row / 8 * 2 + j % 2];
        sum = operands.accumulate ? sum + product[j] : product[j];
      }
    }
  }
}

}  // namespace

/// Reads shared memory as late as it may, so a stage that is released too soon gives wrong sums.
void wgmma(WgmmaOperands operands) {
  collective(Scope::wave, "wgmma", operands, [&](auto lane) {
    if (!this_target().has_wgmma()) fault("this target has no wgmma");
    std::array<float*, 32> sums{};
    for (int l = 0; l < 32; ++l) {
      if (!std::ranges::equal(lane(l).descriptors, operands.descriptors)) fault("wgmma's lanes differ in a descriptor");
      sums[l] = lane(l).sums;
    }
    const int warp = this_thread().index / 32;
    this_block().threads[warp * 32].products.add([=] { multiply(operands, warp % 4, sums); });
  });
}

void wgmma_wait(int pending) {
  collective(Scope::wave, "wgmma_wait", pending,
             [&](auto) { this_block().threads[this_thread().index / 32 * 32].products.wait(pending); });
}

void stmatrix(void* row, const u32* registers, bool transposed) {
  struct Operands {
    void* row;
    const u32* registers;
  } mine{row, registers};
  collective(Scope::wave, "stmatrix", mine, [&](auto lane) {
    for (int l = 0; l < 32; ++l) {
      u16 line[8];
      for (int across = 0; across < 8; ++across) {
        const int i = transposed ? across : l % 8;
        const int j = transposed ? l % 8 : across;
        line[across] = static_cast<u16>(lane(i * 4 + j / 2).registers[l / 8] >> j % 2 * 16);
      }
      check_shared(lane(l).row, sizeof line, sizeof line);
      std::memcpy(lane(l).row, line, sizeof line);
    }
  });
}

}  // namespace convolt::sim

namespace convolt::tile {

void wgmma_commit() {
  int nothing = 0;
  sim::collective(sim::Scope::wave, "wgmma_commit", nothing,
                  [](auto) { sim::this_block().threads[thread_index() / 32 * 32].products.commit(); });
}

void sync_warpgroup(int barrier) {
  if (barrier < 1 || barrier > 15) sim::fault(fmt::format("there is no named barrier {}", barrier));
  sim::Meeting& meeting = sim::this_block().named_barriers[barrier];
  meeting.expected = sim::warpgroup_size;
  meeting.meet("sync_warpgroup");
}

void barrier_arrive_if(bool wanted, void* barrier) {
  if (wanted) barrier_arrive(barrier);
}

void tma_load_im2col(void* shared, const TensorMap& map, int rank, const Vector<int, 5>& at, const Vector<int, 3>& tap,
                     void* barrier) {
  const sim::MappedTensor tensor = sim::decode(map);
  const TensorMapSpec& spec = *tensor.spec;
  if (!spec.im2col || spec.rank != rank) sim::fault("an im2col copy needs an im2col map of its own rank");
  const int spatial = rank - 2;
  const auto last = [&](int axis) { return spec.sizes[1 + axis] - 1 + spec.upper_corner[axis]; };
  sim::Row pixel{at[0], at[1], at[2], at[3]};
  pixel[rank - 1] = at[4];
  for (int axis = 0; axis < spatial; ++axis) {
    if (pixel[1 + axis] < spec.lower_corner[axis] || pixel[1 + axis] > last(axis)) {
      sim::fault("an im2col copy begins outside its map's corners");
    }
    if (tap[axis] < 0 || tap[axis] >= 1 << 16 / spatial) sim::fault(fmt::format("an im2col offset is {}", tap[axis]));
  }
  std::vector<sim::Row> rows;
  while (std::ssize(rows) < spec.box[1]) {
    rows.push_back(pixel);
    for (int axis = 0; axis < spatial; ++axis) rows.back()[1 + axis] += tap[axis];
    int axis = 0;
    for (; axis < spatial && (pixel[1 + axis] += spec.steps[1 + axis]) > last(axis); ++axis) {
      pixel[1 + axis] = spec.lower_corner[axis];
    }
    if (axis == spatial) ++pixel[rank - 1];
  }
  sim::load_rows(shared, tensor, std::move(rows), barrier);
}

}  // namespace convolt::tile
