// Finds a tile's runs in memory, and prices them.
#include "families/gemm/cost.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace convolt::gemm {
namespace {

// Bytes of a plain copy that cost as much as a byte read, a byte written, and the start of a written run.
constexpr double read_weight = 0.9;
constexpr double write_weight = 1.1;
constexpr double run_weight = 10;
// A multiprocessor's clocks. To write part of a sector, the cache must first read the rest.
constexpr double split_sector_clocks = 3;
constexpr double written_run_clocks = 1;

}  // namespace

Runs runs_of(const Task& task, int operand, const std::array<const Digits*, 2>& sides,
             const std::array<int, 2>& counts) {
  std::int64_t run = 1;
  std::int64_t offsets = 0;  // all the distances between runs, or-ed together
  for (bool grew = true; std::exchange(grew, false);) {
    offsets = 0;
    for (int side = 0; side < 2; ++side) {
      std::int64_t left = counts[side];
      for (const Digit& digit : *sides[side]) {
        const std::int64_t stride = digit.axis->steps[operand].offset * digit.weight;
        const std::int64_t covered = std::min({left, digit.length, digit.axis->length});
        left = std::max<std::int64_t>(left / digit.length, 1);
        if (stride == run && covered > 1) std::tie(run, grew) = std::pair(run * covered, true);
        if (stride >= run && digit.length > 1) offsets |= stride;
      }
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
  const double bytes =
      read_weight * read_bytes_ + written_bytes_ * (write_weight + run_weight / std::max(written.bytes, 32.0));
  const double clocks =
      written_bytes_ / written.bytes * (written_run_clocks + split_sector_clocks * written.split_sectors);
  return soft_max(bytes / chip_.bytes_per_microsecond, clocks / chip_.multiprocessors / chip_.clocks_per_microsecond);
}

}  // namespace convolt::gemm
