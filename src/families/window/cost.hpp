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
  double code = 0;        // instructions in the unrolled body of a job, for a family that limits them
  double chained = 0;     // turns of loops that are not unrolled, one after another, each of which waits for its loads
  int rounds = 1;         // times that the block goes over its tiles
};

/// `arithmetic` is the kernel's own part; the skeleton's copies are added here.
Estimate estimate_window(const WindowProblem& problem, const tile::WindowShape& shape, const Footprint& footprint,
                         const TileWork& arithmetic);

/// Clocks of a multiprocessor's matrix units for this many 16 x 8 atoms.
double atom_clocks(const Chip& chip, double atoms);

/// Registers that the skeleton needs beside a kernel's own.
int skeleton_registers(const tile::WindowShape& shape);

}  // namespace convolt
