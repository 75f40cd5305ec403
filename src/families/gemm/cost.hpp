// What the pipelines' cost models have in common. Their constants are fitted to measurements on an H200.
#pragma once

#include <cmath>

#include "families/gemm/dimensions.hpp"
#include "runtime/chip.hpp"

namespace convolt::gemm {

/// The contiguous pieces in which a tile reaches memory.
struct Runs {
  double bytes;
  double split_sectors;  // of 32 bytes, that each run covers only in part
};

/// The first `count` indices of a list of digits.
struct Reach {
  const Digits& digits;
  std::int64_t count;
};

/// E's runs in a piece that is written line by line.
Runs written_runs(const Task& task, const Reach& line, const Reach& lines);

/// The time that memory needs to supply the inputs, and to take the output in such runs.
class MemoryCost {
 public:
  MemoryCost(const Task& task, const Chip& chip);

  double microseconds(const Runs& written) const;

 private:
  const Chip& chip_;
  double read_bytes_;
  double written_bytes_;
};

/// Like the maximum, but higher where the two are close: neither of two limits is reached while the other presses.
inline double soft_max(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

}  // namespace convolt::gemm
