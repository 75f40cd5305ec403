// Occupancy, peak rates, and the published figures of well-known chips.
#include "runtime/chip.hpp"

#include <algorithm>
#include <array>

#include "tile/base.cuh"

namespace convolt {
namespace {

constexpr int register_files = 4;  // a multiprocessor's waves are dealt out among these

struct Published {
  const char* name;
  Target target;
  int multiprocessors;
  int shared_kib;
  int registers_kib;
  int threads;
  int cache_mib;
  double megahertz;
  double copy_terabytes;  // a second
  double vector_fma;
  double matrix_fma;
};

// Rows are in order of version. Copy rates are nine tenths of the memory's peak. The H100's matrix rate is what it
// sustains at its top clock's face value: 795 TFLOP/s. An RDNA multiprocessor is a pair of compute units.
// clang-format off
constexpr std::array published{
    //        name                   target                 count shared regs threads cache MHz  TB/s  vector matrix
    Published{"A100",                sm_80,                 108,  164,   256, 2048,   40,   1410, 1.80, 64,   1024},
    Published{"RTX 3090",            {Vendor::nvidia, 86},  82,   100,   256, 1536,   6,    1695, 0.84, 128,  256},
    Published{"RTX 4090",            {Vendor::nvidia, 89},  128,  100,   256, 1536,   72,   2520, 0.91, 128,  256},
    Published{"H100 SXM",            sm_90,                 132,  228,   256, 2048,   50,   1980, 3.00, 128,  1520},
    Published{"B200",                {Vendor::nvidia, 100}, 148,  228,   256, 2048,   126,  1965, 6.90, 128,  1024},
    Published{"RTX 5090",            sm_120,                170,  100,   256, 1536,   96,   2407, 1.61, 128,  256},
    Published{"MI250X, one die",     gfx90a,                110,  64,    512, 2048,   8,    1700, 1.47, 64,   512},
    Published{"MI300X",              gfx942,                304,  64,    512, 2048,   256,  2100, 4.77, 128,  1024},
    Published{"Radeon RX 7900 XTX",  gfx1100,               48,   128,   768, 2048,   96,   2500, 0.86, 256,  512},
    Published{"Radeon RX 9070 XT",   gfx1201,               32,   128,   768, 2048,   64,   2970, 0.58, 256,  1024},
};
// clang-format on

}  // namespace

int Chip::resident_blocks(int threads, int shared_bytes, int registers_per_thread) const {
  if (threads < 1 || threads > 1024 || shared_bytes > target.shared_memory()) return 0;
  const int lanes = target.wave_size();
  const int waves = tile::ceil_div(threads, lanes);
  const int wave_registers = tile::round_up(std::max(registers_per_thread, 1), 8) * lanes;
  const int by_registers = registers_per_multiprocessor / register_files / wave_registers * register_files / waves;
  const int reserved = target.vendor == Vendor::nvidia ? 1024 : 0;  // by the driver, for each block
  const int by_shared = shared_per_multiprocessor / std::max(tile::round_up(shared_bytes, 128) + reserved, 1);
  const int slots = threads_per_multiprocessor >= 2048 ? 32 : 16;
  return std::min({by_registers, by_shared, threads_per_multiprocessor / (waves * lanes), slots});
}

double Chip::flops_per_microsecond(DataType type) const {
  double fma_per_clock = vector_fma_per_clock;
  if (target.is_gpu() && has_matrix_cores(target, type)) {
    const double wide_share = target.is_cdna() ? (target == gfx90a ? 0.25 : 0.125) : 0.5;
    fma_per_clock = matrix_fma_per_clock * (size_of(type) == 2 ? 1 : wide_share);
  }
  return 2 * fma_per_clock * multiprocessors * clocks_per_microsecond;
}

Chip typical_chip(Target target) {
  if (!target.is_gpu()) {
    return {.name = "CPU",
            .multiprocessors = 8,
            .cache_bytes = 32 << 20,
            .clocks_per_microsecond = 3000,
            .bytes_per_microsecond = 4e4,
            .vector_fma_per_clock = 16};
  }
  const Published* nearest = nullptr;
  for (const Published& row : published) {
    if (row.target.vendor != target.vendor) continue;
    if (nearest == nullptr || row.target.version <= target.version) nearest = &row;
  }
  return {.name = nearest->name,
          .target = target,
          .multiprocessors = nearest->multiprocessors,
          .shared_per_multiprocessor = std::max(nearest->shared_kib * 1024, target.shared_memory()),
          .registers_per_multiprocessor = nearest->registers_kib * 256,
          .threads_per_multiprocessor = nearest->threads,
          .cache_bytes = std::int64_t{nearest->cache_mib} << 20,
          .clocks_per_microsecond = nearest->megahertz,
          .bytes_per_microsecond = nearest->copy_terabytes * 1e6,
          .vector_fma_per_clock = nearest->vector_fma,
          .matrix_fma_per_clock = nearest->matrix_fma};
}

}  // namespace convolt
