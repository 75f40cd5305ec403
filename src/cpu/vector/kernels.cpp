// The table of vector kernels. The build compiles this file once for each instruction set.
#include "cpu/vector/copy.hpp"
#include "cpu/vector/dots.hpp"
#include "cpu/vector/multiply.hpp"
#include "cpu/vector/norm.hpp"
#include "cpu/vector/pointwise.hpp"
#include "cpu/vector/stencil.hpp"

namespace convolt::cpu {

template <>
const Kernels& kernels_built_for<InstructionSet::CONVOLT_INSTRUCTIONS>() {
  namespace built = CONVOLT_INSTRUCTIONS;
  static constexpr auto tiles = built::tiles_for<built::vector_registers>();
  static constexpr Kernels kernels{.lanes = built::lanes,
                                   .multiplies_pairs = built::multiplies_pairs,
                                   .tiles = tiles,
                                   .stencil_channels = built::stencil_channels,
                                   .stencil_outputs = built::stencil_outputs,
                                   .stencil = built::find_stencil,
                                   .dots = built::dots,
                                   .copy = built::copy,
                                   .scale = built::scale,
                                   .combine = built::combine,
                                   .activate = built::activate,
                                   .flush = hwy::FlushStream,
                                   .add_up = built::add_up,
                                   .normalise = built::normalise};
  return kernels;
}

}  // namespace convolt::cpu
