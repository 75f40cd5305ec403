// Models of NVIDIA's wave-wide matrix instructions, lane by lane, from the PTX manual's fragment layouts.
#include <cstring>

#include "runtime/simulator/machine.hpp"
#include "runtime/simulator/profile.hpp"

namespace convolt::sim {
namespace {

constexpr int lanes = 32;

struct MmaOperands {
  float* c;
  const u32* a;
  const u32* b;
};

template <DataType type>
void multiply(auto lane) {
  constexpr int packed = 4 / size_of(type);  // elements in a register
  constexpr int depth = 8 * packed;
  float a[16][depth];
  float b[depth][8];
  for (int l = 0; l < lanes; ++l) {
    const MmaOperands& operands = lane(l);
    for (int element = 0; element < 4 * packed; ++element) {
      const int reg = element / packed;
      const int k = l % 4 * packed + element % packed;
      a[l / 4 + reg % 2 * 8][k + reg / 2 * depth / 2] = matrix_element(type, operands.a, element);
      if (reg < 2) b[k + reg * depth / 2][l / 4] = matrix_element(type, operands.b, element);
    }
  }
  float product[16][8]{};
  for (int i = 0; i < 16; ++i) {
    for (int k = 0; k < depth; ++k) {
      for (int j = 0; j < 8; ++j) product[i][j] += a[i][k] * b[k][j];
    }
  }
  for (int l = 0; l < lanes; ++l) {
    float* c = lane(l).c;
    for (int sum = 0; sum < 4; ++sum) c[sum] += product[l / 4 + sum / 2 * 8][l % 4 * 2 + sum % 2];
  }
}

void require_nvidia(const char* instruction) {
  if (this_target().vendor != Vendor::nvidia) fault(instruction + std::string(" is NVIDIA's alone"));
}

}  // namespace

void mma_sync(DataType type, float* c, const u32* a, const u32* b) {
  MmaOperands mine{c, a, b};
  collective(Scope::wave, "mma_sync", mine, [&](auto lane) {
    require_nvidia("mma_sync");
    if (type == DataType::f16) multiply<DataType::f16>(lane);
    if (type == DataType::bf16) multiply<DataType::bf16>(lane);
    if (type == DataType::tf32) multiply<DataType::tf32>(lane);
  });
}

void ldmatrix(u32* registers, const void* row, int count, bool transposed) {
  struct Operands {
    u32* registers;
    const void* row;
  } mine{registers, row};
  if (running.grid->profiled && this_thread().index % lanes < 8 * count) record(Access::ldmatrix, nullptr, row, 16);
  collective(Scope::wave, "ldmatrix", mine, [&](auto lane) {
    require_nvidia("ldmatrix");
    for (int index = 0; index < count; ++index) {
      u16 matrix[8][8];
      for (int i = 0; i < 8; ++i) {
        const void* address = lane(8 * index + i).row;
        check_shared(address, sizeof matrix[i], sizeof matrix[i]);
        std::memcpy(matrix[i], address, sizeof matrix[i]);
      }
      for (int l = 0; l < lanes; ++l) {
        const auto element = [&](int j) -> u32 { return transposed ? matrix[j][l / 4] : matrix[l / 4][j]; };
        lane(l).registers[index] = element(l % 4 * 2) | element(l % 4 * 2 + 1) << 16;
      }
    }
  });
}

}  // namespace convolt::sim

namespace convolt::tile {

u32 round_to_tf32(u32 bits) {
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fffe000U;
  const bool ties_to_even = sim::this_target().version >= 90;
  return (bits + (ties_to_even ? 0xfff + (bits >> 13 & 1) : 0x1000)) & ~0x1fffU;
}

}  // namespace convolt::tile
