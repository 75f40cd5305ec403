// The learned correction to the cost model: one tower embeds the problem, another the algorithm, and the dot product
// of the two is the logarithm of the factor by which the estimate is off.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <span>
#include <unordered_map>

#include "convolt/builder.hpp"
#include "select/features.hpp"

namespace convolt {

using Embedding = std::array<float, 32>;

/// A small network: a weighted sum of the features that it knows, then a ReLU before each dense layer.
struct Tower {
  struct Input {
    float low = 0;  // the range that training saw, to which values are clamped
    float high = 0;
    float centre = 0;
    Embedding weights{};
  };
  struct Layer {
    std::array<Embedding, Embedding().size()> weights{};  // (input, output)
    Embedding bias{};
  };

  Embedding embed(const Features& features) const;

  std::unordered_map<std::string, Input> inputs;
  Embedding bias{};
  std::vector<Layer> layers;
};

/// Thread-safe.
class Ranker {
 public:
  /// Reads a model's JSON. Throws InvalidArgument.
  explicit Ranker(std::string_view model);

  Target target() const { return target_; }

  /// Sets each candidate's prediction. False, with nothing set, if the model was not trained on all their kinds.
  bool predict(const Problem& problem, const Chip& chip, std::span<Candidate> candidates) const;

 private:
  struct Hash {
    std::size_t operator()(const Algorithm& algorithm) const;
  };

  Embedding embedding_of(const Algorithm& algorithm) const;

  Target target_;
  Tower problem_;
  std::map<std::string, Tower, std::less<>> families_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<Algorithm, Embedding, Hash> embeddings_;
};

/// The model that CONVOLT_RANKER names, if it is sound and for this target; else the library's own; else null.
const Ranker* ranker_for(Target target);

}  // namespace convolt
