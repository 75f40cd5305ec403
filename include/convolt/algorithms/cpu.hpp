// The choices of the `cpu` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

struct CpuAlgorithm {
  static constexpr std::string_view family = "cpu";

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& /*self*/, auto&& /*visit*/) {}

  friend constexpr bool operator==(const CpuAlgorithm&, const CpuAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& /*signature*/, const CpuAlgorithm& /*algorithm*/) { return {}; }

}  // namespace convolt
