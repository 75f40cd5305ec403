// The choices of the `gemm` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

struct GemmAlgorithm {
  static constexpr std::string_view family = "gemm";

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& /*self*/, auto&& /*visit*/) {}

  friend constexpr bool operator==(const GemmAlgorithm&, const GemmAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& /*signature*/, const GemmAlgorithm& /*algorithm*/) { return {}; }

}  // namespace convolt
