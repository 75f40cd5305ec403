// The choices of the `norm` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

struct NormAlgorithm {
  static constexpr std::string_view family = "norm";

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& /*self*/, auto&& /*visit*/) {}

  friend constexpr bool operator==(const NormAlgorithm&, const NormAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& /*signature*/, const NormAlgorithm& /*algorithm*/) { return {}; }

}  // namespace convolt
