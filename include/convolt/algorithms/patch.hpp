// The choices of the `patch` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

struct PatchAlgorithm {
  static constexpr std::string_view family = "patch";

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& /*self*/, auto&& /*visit*/) {}

  friend constexpr bool operator==(const PatchAlgorithm&, const PatchAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& /*signature*/, const PatchAlgorithm& /*algorithm*/) { return {}; }

}  // namespace convolt
