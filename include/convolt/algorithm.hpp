// How a kernel computes: one family's choices.
#pragma once

#include <string>
#include <variant>

#include "convolt/algorithms/banded.hpp"
#include "convolt/algorithms/cpu.hpp"
#include "convolt/algorithms/depthwise.hpp"
#include "convolt/algorithms/gemm.hpp"
#include "convolt/algorithms/norm.hpp"
#include "convolt/algorithms/patch.hpp"

namespace convolt {

/// The list of families. A field of an algorithm is an `int`, a `bool` or a named enum.
using Algorithm =
    std::variant<GemmAlgorithm, PatchAlgorithm, DepthwiseAlgorithm, BandedAlgorithm, NormAlgorithm, CpuAlgorithm>;

constexpr std::string_view family_of(const Algorithm& algorithm) {
  return std::visit([](const auto& alternative) { return alternative.family; }, algorithm);
}

/// One line for people: the family, then each field.
std::string describe(const Algorithm& algorithm);
std::string describe(const Signature& signature);

}  // namespace convolt
