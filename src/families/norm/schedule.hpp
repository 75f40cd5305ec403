// The launches that an algorithm makes of a normalisation, before any address is bound.
#pragma once

#include "families/norm/geometry.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt::norm {

/// The kernels of kernels.cuh.
enum class Kind { whole, partials, finish, apply };

struct Stage {
  Kind kind = Kind::whole;
  tile::NormShape shape{};
  tile::NormTiling tiling{};
  tile::NormFolding folding{};
  i64 blocks = 0;
  int shared_bytes = 0;
  int register_blocks = 1;  // that one multiprocessor has registers for
  int resident_blocks = 1;
  bool uses_partials = false;
  bool uses_totals = false;
  bool publishes = false;
  bool dy_is_dresidual = false;  // the first pass has already taken dy back through the activation
};

struct Schedule {
  Rule broken;
  std::vector<Stage> stages;
  std::size_t totals_offset = 0;  // in the workspace, after the partial totals
  std::size_t workspace = 0;
};

/// Whether the data's own statistics, or in a backward pass the sums over them, are needed for y or dx.
bool has_two_passes(const LoweredNorm& norm);

/// The columns of one statistic.
i64 statistic_span(const LoweredNorm& norm, const Geometry& geometry);

Schedule schedule(const LoweredNorm& norm, const Geometry& geometry, const NormAlgorithm& algorithm, const Chip& chip);

/// Writes the zeros that an empty problem's outputs are.
Schedule schedule_empty(const LoweredNorm& norm, const Chip& chip);

/// In program.cpp.
Program build_program(const LoweredNorm& norm, const Geometry& geometry, const Schedule& schedule);

/// In cost.cpp.
double microseconds(const Geometry& geometry, const Schedule& schedule, const Chip& chip);

}  // namespace convolt::norm
