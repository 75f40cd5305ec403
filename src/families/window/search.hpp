// Helps a family find the few tiles that are worth proposing.
#pragma once

#include <algorithm>
#include <initializer_list>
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

  void consider(const FamilyAlgorithm& algorithm) {
    if (broken_rule(signature_, algorithm)) return;
    if (!add(algorithm, 1, 1)) add(algorithm, 0, 1);
  }

  /// The buffering is varied for the leaders alone.
  std::vector<FamilyAlgorithm> best() {
    constexpr std::size_t length = 12;
    std::ranges::stable_sort(entries_, {}, &Entry::microseconds);
    entries_.resize(std::min(entries_.size(), 3 * length));
    for (const Entry& leader : std::vector(entries_)) {
      for (const auto& [prefetch, outputs] : {std::pair{0, 1}, {2, 1}, {1, 2}, {2, 2}}) {
        add(leader.algorithm, prefetch, outputs);
      }
    }
    std::ranges::stable_sort(entries_, {}, &Entry::microseconds);
    std::vector<FamilyAlgorithm> algorithms;
    for (const Entry& entry : entries_) {
      if (algorithms.size() == length) break;
      if (!std::ranges::contains(algorithms, entry.algorithm)) algorithms.push_back(entry.algorithm);
    }
    return algorithms;
  }

 private:
  struct Entry {
    double microseconds;
    FamilyAlgorithm algorithm;
  };

  bool add(FamilyAlgorithm algorithm, int prefetch, int output_buffers) {
    algorithm.tile.prefetch = prefetch;
    algorithm.tile.output_buffers = output_buffers;
    const Estimate estimate = family_.estimate(algorithm);
    if (!estimate.broken) entries_.push_back({estimate.microseconds, algorithm});
    return !estimate.broken;
  }

  const Family<FamilyAlgorithm>& family_;
  const Signature& signature_;
  std::vector<Entry> entries_;
};

}  // namespace convolt
