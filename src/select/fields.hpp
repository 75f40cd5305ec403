// Algorithms by their named fields, as tuning records and the command line give them.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "convolt/algorithm.hpp"

namespace convolt {

/// Tuning records and measurements carry it. Raise it when a field's meaning changes. A new field needs no new version:
/// what was stored without it gets its default.
constexpr int fields_version = 1;

struct Field {
  std::string_view name;
  std::variant<int, bool, std::string_view> value;
};
std::vector<Field> fields_of(const Algorithm& algorithm);

/// Reads `FAMILY field=value ...`; fields that are left out keep their defaults. Throws InvalidArgument.
Algorithm parse_algorithm(std::string_view text);

/// `algorithm`, with the fields that such a text gives for its family.
Algorithm with_fields(Algorithm algorithm, std::string_view text);

}  // namespace convolt
