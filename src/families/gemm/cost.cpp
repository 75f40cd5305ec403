// Finds a tile's runs in memory, and prices them.
#include "families/gemm/cost.hpp"

#include <algorithm>

#include "tile/base.cuh"

namespace convolt::gemm {
namespace {

// Bytes of a plain copy that cost as much as a byte read, a byte written, and the start of a written run.
constexpr double read_weight = 1.03;
constexpr double write_weight = 1.05;
constexpr double run_weight = 15.7;
// To write part of a sector, the cache must first read the rest; which costs little while the tensor fits in it.
constexpr double fill_weight = 197;
constexpr double caches_to_forgive = 1.54;
// A multiprocessor's clocks.
constexpr double split_sector_clocks = 0.979;
constexpr double written_run_clocks = 0.499;

}  // namespace

Runs written_runs(const Task& task, const Reach& line, const Reach& lines) {
  std::int64_t run = 1;
  std::int64_t offsets = 0;  // all the distances between runs, or-ed together
  for (auto [digits, left] : {line, lines}) {
    for (const Digit& digit : digits) {
      if (digit.length == 1) continue;
      const std::int64_t stride = digit.axis->steps[GemmForm::e].offset * digit.weight;
      if (stride == run && offsets == 0) {
        run *= std::min({left, digit.length, digit.axis->length});
      } else if (left > 1) {
        offsets |= stride;
      }
      left = tile::ceil_div(left, digit.length);
    }
  }
  const std::int64_t ends = (offsets | run) * task.size() | 32;
  const double split = 1 - static_cast<double>(ends & -ends) / 32;  // the chance that an end is inside a sector
  const auto bytes = static_cast<double>(run * task.size());
  return {bytes, bytes < 32 ? 1 : 2 * split};
}

MemoryCost::MemoryCost(const Task& task, const Chip& chip)
    : chip_(chip),
      read_bytes_(footprint(task, GemmForm::a) + footprint(task, GemmForm::b)),
      written_bytes_(footprint(task, GemmForm::e)) {}

double MemoryCost::microseconds(const Runs& written) const {
  const double fills = written_bytes_ * std::min(written.split_sectors / written.bytes, 1.0 / 32) * written_bytes_ /
                       (written_bytes_ + caches_to_forgive * static_cast<double>(chip_.cache_bytes) + 1);
  const double bytes = fill_weight * fills + read_weight * read_bytes_ +
                       written_bytes_ * (write_weight + run_weight / std::max(written.bytes, 32.0));
  const double clocks =
      written_bytes_ / written.bytes * (written_run_clocks + split_sector_clocks * written.split_sectors);
  return soft_max(bytes / chip_.bytes_per_microsecond, clocks / chip_.multiprocessors / chip_.clocks_per_microsecond);
}

}  // namespace convolt::gemm
