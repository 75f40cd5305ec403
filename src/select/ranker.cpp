// Reads models, and runs them. ranker/model.py is the same network in PyTorch.
#include "select/ranker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <list>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "problem/checks.hpp"
#include "runtime/log.hpp"
#include "shipped_models.hpp"

namespace convolt {
namespace {

using Json = nlohmann::json;

constexpr int model_version = 1;
constexpr std::size_t remembered_algorithms = 4096;

void add_scaled(Embedding& sum, const Embedding& weights, float value) {
  for (std::size_t index = 0; index < sum.size(); ++index) sum[index] += weights[index] * value;
}

Tower read_tower(const Json& json) {
  Tower tower{.bias = json.at("bias")};
  for (const auto& [name, input] : json.at("inputs").items()) {
    tower.inputs[name] = {input.at("low"), input.at("high"), input.at("centre"), input.at("weights")};
  }
  for (const Json& layer : json.at("layers")) tower.layers.push_back({layer.at("weights"), layer.at("bias")});
  return tower;
}

/// In order of preference.
std::list<Ranker> load_rankers() {
  std::list<Ranker> rankers;
  const std::string path(environment("CONVOLT_RANKER"));
  if (path == "none") return rankers;
  if (!path.empty()) {
    try {
      std::ostringstream text;
      if (!(text << std::ifstream(path).rdbuf())) refuse("the file is empty, or cannot be read");
      rankers.emplace_back(text.str());
    } catch (const InvalidArgument& error) {
      log_line(fmt::format("# model passed over: {}: {}", path, error.what()));
    }
  }
  for (const std::string_view model : shipped_models) rankers.emplace_back(model);
  return rankers;
}

}  // namespace

Embedding Tower::embed(const Features& features) const {
  Embedding state = bias;
  for (const auto& [name, value] : features) {
    const auto found = inputs.find(name);
    if (found == inputs.end()) continue;
    const Input& input = found->second;
    add_scaled(state, input.weights, std::min(std::max(value, input.low), input.high) - input.centre);
  }
  for (const Layer& layer : layers) {
    Embedding next = layer.bias;
    for (std::size_t unit = 0; unit < state.size(); ++unit) {
      add_scaled(next, layer.weights[unit], std::max(state[unit], 0.0F));
    }
    state = next;
  }
  return state;
}

Ranker::Ranker(std::string_view model) try {
  const Json json = Json::parse(model);
  if (json.at("version") != model_version) {
    refuse("version: is {}, but this library reads version {}", json.at("version").dump(), model_version);
  }
  target_ = parse_target(json.at("target").get<std::string>());
  problem_ = read_tower(json.at("problem"));
  for (const auto& [family, tower] : json.at("families").items()) families_[family] = read_tower(tower);
} catch (const Json::exception& error) {
  refuse("it is not a model: {}", error.what());
}

bool Ranker::predict(const Problem& problem, const Chip& chip, std::span<Candidate> candidates) const {
  const Features features = features_of(problem, chip);
  const auto known_feature = [&](const Feature& feature) { return problem_.inputs.contains(feature.name); };
  const auto known_family = [&](const Candidate& one) { return families_.contains(family_of(one.algorithm)); };
  if (features.empty() || !std::ranges::all_of(features, known_feature)) return false;
  if (!std::ranges::all_of(candidates, known_family)) return false;

  const Embedding embedded = problem_.embed(features);
  for (Candidate& candidate : candidates) {
    const Embedding other = embedding_of(candidate.algorithm);
    const double factor = std::exp(std::inner_product(embedded.begin(), embedded.end(), other.begin(), 0.0F));
    candidate.predicted_microseconds = candidate.estimated_microseconds * (std::isnormal(factor) ? factor : 1);
  }
  return true;
}

std::size_t Ranker::Hash::operator()(const Algorithm& algorithm) const {
  std::size_t hash = algorithm.index();
  const auto mix = [&](std::string_view /*name*/, auto value) { hash = hash * 8191 + static_cast<std::size_t>(value); };
  std::visit([&](const auto& one) { one.fields(one, mix); }, algorithm);
  return hash;
}

Embedding Ranker::embedding_of(const Algorithm& algorithm) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = embeddings_.find(algorithm); found != embeddings_.end()) return found->second;
  if (embeddings_.size() == remembered_algorithms) embeddings_.clear();
  return embeddings_[algorithm] = families_.find(family_of(algorithm))->second.embed(features_of(algorithm));
}

const Ranker* ranker_for(Target target) {
  if (!target.is_gpu()) return nullptr;
  static const auto& rankers = *new std::list<Ranker>(load_rankers());  // never destroyed: threads may plan at exit
  const auto found = std::ranges::find(rankers, target, &Ranker::target);
  return found == rankers.end() ? nullptr : &*found;
}

}  // namespace convolt
