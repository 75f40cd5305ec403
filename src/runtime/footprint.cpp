// What a launch takes of a chip.
#include "runtime/footprint.hpp"

#include <fmt/core.h>

#include "convolt/names.hpp"

namespace convolt {
namespace {

/// A kernel multiplies on the matrix units only through the headers that wrap them.
std::string instruction(const Kernel& kernel, DataType type, Target target) {
  const auto headers = source_of(kernel, target, false).headers;
  const bool amd = target.vendor == Vendor::amd;
  if (headers.contains("tile/isa/wgmma.cuh")) return fmt::format("wgmma.{}", name_of(type));
  if (!headers.contains("tile/atom.cuh") || !has_matrix_cores(target, type)) return amd ? "v_fma_f32" : "fma.f32";
  if (!amd) return fmt::format("mma.sync.m16n8k{}.{}", atom_shape(target, type).k, name_of(type));
  if (size_of(type) == 4) return "v_mfma_f32_16x16x4_f32";
  return fmt::format("v_{}_f32_16x16x16_{}", target.is_cdna() ? "mfma" : "wmma", name_of(type));
}

}  // namespace

Footprint footprint(const Launch& launch, const Binary& binary, DataType type, const Chip& chip) {
  const int threads = launch.kernel.threads;
  const int blocks = chip.resident_blocks(threads, launch.shared_bytes, binary.registers);
  return {.kernel = launch.kernel.name,
          .instruction = instruction(launch.kernel, type, chip.target),
          .threads = threads,
          .shared_bytes = launch.shared_bytes,
          .registers = binary.registers,
          .scratch_bytes = binary.scratch_bytes,
          .resident_blocks = blocks,
          .occupancy = 1.0 * blocks * threads / chip.threads_per_multiprocessor};
}

}  // namespace convolt
