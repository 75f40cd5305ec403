// `features`, through which the ranker's training sees problems and algorithms exactly as the library does.
#include "select/features.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "convolt/text.hpp"
#include "problem/checks.hpp"
#include "select/choice.hpp"
#include "select/fields.hpp"

namespace convolt::cli {
namespace {

using Json = nlohmann::json;

Chip read_chip(const Json& json) {
  Chip chip = typical_chip(parse_target(json.at("target").get<std::string>()));
  chip.multiprocessors = json.value("multiprocessors", chip.multiprocessors);
  chip.cache_bytes = json.value("cache_bytes", chip.cache_bytes);
  chip.clocks_per_microsecond = json.value("mhz", chip.clocks_per_microsecond);
  chip.bytes_per_microsecond = 1e3 * json.value("gbps", chip.bytes_per_microsecond / 1e3);
  if (chip.multiprocessors < 1) refuse("multiprocessors: is {}, but must be at least 1", chip.multiprocessors);
  return chip;
}

Json json_of(const Features& features) {
  Json object = Json::object();
  for (const auto& [name, value] : features) object[name] = value;
  return object;
}

/// Null if today's fields cannot say what `text` does, or the builder refuses it.
Json describe_candidate(const std::string& text, const Problem& problem, const Chip& chip) try {
  const Candidate candidate = assess(problem, chip, parse_algorithm(text));
  return {{"family", family_of(candidate.algorithm)},
          {"features", json_of(features_of(candidate.algorithm))},
          {"estimate_us", candidate.estimated_microseconds},
          {"predicted_us", candidate.predicted_microseconds}};
} catch (const InvalidArgument&) {
  return nullptr;
}

}  // namespace

int print_features() {
  for (std::string line; std::getline(std::cin, line);) {
    const Json question = Json::parse(line);
    if (question.at("version") != fields_version) {
      refuse("version: is {}, but the fields are now at version {}", question.at("version").dump(), fields_version);
    }
    const Problem problem = parse_problem(question.at("problem").get<std::string>());
    const Chip chip = read_chip(question.at("chip"));
    Json answer{{"candidates", Json::array()}};
    for (const Json& text : question.at("kernels"))
      answer["candidates"].push_back(describe_candidate(text, problem, chip));
    answer["features"] = json_of(features_of(problem, chip));
    std::cout << answer << '\n';
  }
  return 0;
}

}  // namespace convolt::cli
