// What a launch takes of a chip, for people who inspect kernels.
#pragma once

#include <string>

#include "runtime/chip.hpp"
#include "runtime/compiler.hpp"

namespace convolt {

struct Footprint {
  std::string kernel;
  std::string instruction;  // that does the multiplying
  int threads = 0;
  int shared_bytes = 0;
  int registers = 0;
  int scratch_bytes = 0;
  int resident_blocks = 0;  // on one multiprocessor
  double occupancy = 0;     // the share of its threads that those are
};

/// `type` is that of the problem's operands.
Footprint footprint(const Launch& launch, const Binary& binary, DataType type, const Chip& chip);

}  // namespace convolt
