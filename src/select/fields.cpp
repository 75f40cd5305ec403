// Lists and sets an algorithm's fields.
#include "select/fields.hpp"

#include <algorithm>
#include <utility>

#include "problem/checks.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

template <class... Families>
Algorithm default_algorithm(std::string_view family, const std::variant<Families...>& /*list*/) {
  return std::array{Algorithm(Families{})...}[parse_choice("family", family, spelled(Families::family...))];
}

}  // namespace

std::vector<Field> fields_of(const Algorithm& algorithm) {
  std::vector<Field> fields;
  const auto add = [&]<class Value>(std::string_view name, const Value& value) {
    if constexpr (Named<Value>) {
      fields.push_back({name, name_of(value)});
    } else {
      fields.push_back({name, value});
    }
  };
  std::visit([&](const auto& one) { one.fields(one, add); }, algorithm);
  return fields;
}

Algorithm parse_algorithm(std::string_view text) {
  return with_fields(default_algorithm(Words(text).first(), Algorithm{}), text);
}

Algorithm with_fields(Algorithm algorithm, std::string_view text) {
  Words words(text);
  const auto set = [&]<class Value>(std::string_view name, Value& value) {
    if constexpr (Named<Value>) {
      value = words.choice(name, value);
    } else if constexpr (std::is_same_v<Value, bool>) {
      if (const auto given = words.find(name))
        value = parse_choice(name, *given, spelled("false", "true", "0", "1")) % 2;
    } else {
      const std::int64_t number = words.integer(name, value);
      if (!std::in_range<std::int16_t>(number)) refuse("{}: is {}, but a field must fit 16 bits", name, number);
      value = static_cast<Value>(number);
    }
  };
  std::visit([&](auto& one) { one.fields(one, set); }, algorithm);
  words.finish();
  return algorithm;
}

}  // namespace convolt
