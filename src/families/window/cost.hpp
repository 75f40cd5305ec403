// The cost model of window kernels.
#pragma once

#include "families/window/window.hpp"

namespace convolt {

/// What a block asks of each unit of its multiprocessor, for one tile.
struct TileWork {
  double instructions = 0;   // issued, each for a whole wave
  double shared_clocks = 0;  // of the pipe that shared memory and L1 have in common
  double matrix_clocks = 0;
  double busy_waves = 1;  // how many of the block's waves have work, on average
};

/// `arithmetic` is the kernel's own part; the skeleton's copies are added here.
Estimate estimate_window(const WindowProblem& problem, const tile::WindowShape& shape, const Footprint& footprint,
                         const TileWork& arithmetic);

/// Registers that the skeleton needs beside a kernel's own.
int skeleton_registers(const tile::WindowShape& shape);

}  // namespace convolt
