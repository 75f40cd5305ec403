// Models of AMD's matrix instructions. Their layouts are those of AMD's matrix instruction calculator, and share no
// arithmetic with the atom, so that each checks the other.
#include <algorithm>

#include "runtime/simulator/machine.hpp"

namespace convolt::sim {
namespace {

/// Of D[i][j] += A[i][k] * B[k][j], 16 by 16. Lane l holds row l % 16 of A and column l % 16 of B and D.
struct Layout {
  int elements;  // of A or B, in a lane
  int sums;
  int (*k)(int l, int e);
  int (*i)(int l, int e);
};

constexpr auto fours = [](int l, int e) { return 4 * (l / 16) + e; };
constexpr Layout cdna_16_bit{4, 4, fours, fours};
constexpr Layout cdna_f32{1, 4, [](int l, int) { return l / 16; }, fours};
constexpr Layout rdna3{16, 8, [](int, int e) { return e; }, [](int l, int e) { return 2 * e + l / 16; }};
constexpr Layout rdna4{8, 8, [](int l, int e) { return 8 * (e / 4) + 4 * (l / 16) + e % 4; },
                       [](int l, int e) { return 8 * (l / 16) + e; }};

template <const Layout& layout>
void multiply(DataType type, int sums, int registers, auto lane) {
  if (sums != layout.sums || registers * 4 != layout.elements * size_of(type)) {
    fault("this target has no matrix instruction for these operands");
  }
  const int lanes = this_target().wave_size();
  float a[16][16]{};
  float b[16][16]{};
  for (int l = 0; l < lanes; ++l) {
    const auto& own = lane(l);
    if (&layout == &rdna3 && l >= 16) {
      const auto& twin = lane(l - 16);
      if (std::equal(own.a, own.a + registers, twin.a) && std::equal(own.b, own.b + registers, twin.b)) continue;
      fault("on RDNA3, lanes l and l + 16 must pass the same operands");
    }
    for (int e = 0; e < layout.elements; ++e) {
      a[l % 16][layout.k(l, e)] = matrix_element(type, own.a, e);
      b[layout.k(l, e)][l % 16] = matrix_element(type, own.b, e);
    }
  }
  float product[16][16]{};
  for (int i = 0; i < 16; ++i) {
    for (int k = 0; k < (&layout == &cdna_f32 ? 4 : 16); ++k) {
      for (int j = 0; j < 16; ++j) product[i][j] += a[i][k] * b[k][j];
    }
  }
  for (int l = 0; l < lanes; ++l) {
    float* c = lane(l).c;
    for (int e = 0; e < layout.sums; ++e) c[e] += product[layout.i(l, e)][l % 16];
  }
}

}  // namespace

void amd_multiply(DataType type, int sums, int registers, float* c, const u32* a, const u32* b) {
  struct Operands {
    float* c;
    const u32* a;
    const u32* b;
  } mine{c, a, b};
  collective(Scope::wave, "mfma or wmma", mine, [&](auto lane) {
    const Target target = this_target();
    if (target.vendor != Vendor::amd) fault("mfma and wmma are AMD's alone");
    if (target.is_cdna() && size_of(type) == 2) {
      multiply<cdna_16_bit>(type, sums, registers, lane);
    } else if (target.is_cdna()) {
      multiply<cdna_f32>(type, sums, registers, lane);
    } else if (target.version < 0x1200) {
      multiply<rdna3>(type, sums, registers, lane);
    } else {
      multiply<rdna4>(type, sums, registers, lane);
    }
  });
}

}  // namespace convolt::sim
