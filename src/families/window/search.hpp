// Helps a family find the few tiles that are worth proposing.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <vector>

#include "families/window/window.hpp"

namespace convolt {

/// Of `sizes` (ascending), the at most `most` largest that cover `length` with little waste. Sizes come from short
/// fixed lists, so that few kernels serve all images.
std::vector<int> fitting_sizes(std::int64_t length, std::initializer_list<int> sizes, int multiple_of,
                               std::size_t most);

/// Tiles of about `pixels` positions, whose rows and columns are multiples of the given ones.
std::vector<WindowTile> fitting_tiles(const WindowProblem& problem, int pixels, int row_multiple, int column_multiple);

/// Keeps the algorithms with the best estimates.
template <class FamilyAlgorithm>
class Shortlist {
 public:
  Shortlist(const Family<FamilyAlgorithm>& family, const Signature& signature)
      : family_(family), signature_(signature) {}

  /// Considers the algorithm with each depth of prefetch.
  void consider(FamilyAlgorithm algorithm) {
    if (broken_rule(signature_, algorithm)) return;
    for (algorithm.tile.prefetch = 0; algorithm.tile.prefetch < 3; ++algorithm.tile.prefetch) {
      const Estimate estimate = family_.estimate(algorithm);
      if (estimate.broken && algorithm.tile.prefetch > 0) return;
      if (estimate.broken) continue;
      entries_.push_back({estimate.microseconds, algorithm});
    }
  }

  std::vector<FamilyAlgorithm> best() {
    constexpr std::size_t length = 12;
    std::ranges::stable_sort(entries_, {}, &Entry::microseconds);
    if (const char* explore = std::getenv("CONVOLT_EXPLORE"); explore && !entries_.empty()) {
      std::mt19937 random(static_cast<unsigned>(entries_[0].microseconds * 1000));
      for (Entry& entry : entries_)
        entry.microseconds *= std::exp(std::atof(explore) * std::normal_distribution<>()(random));
      for (Entry& entry : entries_)
        if (random() % 5 == 0 && &entry != &entries_[0]) entry.algorithm.tile.tma = false;
      entries_[0].microseconds = 0;
      std::ranges::stable_sort(entries_, {}, &Entry::microseconds);
    }
    std::vector<FamilyAlgorithm> algorithms;
    const std::size_t wanted = std::getenv("CONVOLT_KEEP") ? std::atoi(std::getenv("CONVOLT_KEEP")) : length;
    for (const Entry& entry : entries_) {
      if (algorithms.size() == wanted) break;
      if (std::ranges::find(algorithms, entry.algorithm) == algorithms.end()) algorithms.push_back(entry.algorithm);
    }
    return algorithms;
  }

 private:
  struct Entry {
    double microseconds;
    FamilyAlgorithm algorithm;
  };

  const Family<FamilyAlgorithm>& family_;
  const Signature& signature_;
  std::vector<Entry> entries_;
};

}  // namespace convolt
