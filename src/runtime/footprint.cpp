// What a launch takes of a chip.
#include "runtime/footprint.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "convolt/names.hpp"

namespace convolt {
namespace {

/// A kernel reaches the matrix units only through an atom's `multiply`, or through the wgmma in its prelude.
std::string instruction(const Kernel& kernel, DataType type, Target target) {
  const auto calls_atom = [](const auto& header) {
    return header.first.starts_with("families/") && header.second.find("::multiply(") != std::string_view::npos;
  };
  const bool amd = target.vendor == Vendor::amd;
  if (kernel.prelude.contains("wgmma")) return fmt::format("wgmma.{}", name_of(type));
  if (!has_matrix_cores(target, type) || std::ranges::none_of(source_of(kernel, target, false).headers, calls_atom)) {
    return amd ? "v_fma_f32" : "fma.f32";
  }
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
