// The choices of the `depthwise` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

struct DepthwiseAlgorithm {
  static constexpr std::string_view family = "depthwise";

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& /*self*/, auto&& /*visit*/) {}

  friend constexpr bool operator==(const DepthwiseAlgorithm&, const DepthwiseAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& /*signature*/, const DepthwiseAlgorithm& /*algorithm*/) { return {}; }

}  // namespace convolt
