// A fixture that runs a test on each device.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "support/conformance.hpp"

namespace convolt::test {

class OnEachDevice : public testing::TestWithParam<std::string> {
 public:
  static std::string name(const testing::TestParamInfo<std::string>& info) {
    std::string text = info.param;
    std::ranges::replace(text, ':', '_');
    return text;
  }

  /// The kernels differ between targets only in wave size and clusters, so two simulators cover them.
  static std::vector<std::string> names() {
    std::vector<std::string> all = test_devices();
    if (all.size() > 2)
      std::erase_if(all, [](const std::string& one) { return one == "sim:sm_80" || one == "sim:gfx1100"; });
    return all;
  }

 protected:
  const Device device = parse_device(GetParam());
};

/// The best of each kind of candidate: those that differ only in numbers of threads and blocks run the same code.
inline std::vector<Algorithm> one_of_each_kind(const std::vector<Algorithm>& candidates) {
  const auto kind = [](Algorithm algorithm) {
    if (const auto* norm = std::get_if<NormAlgorithm>(&algorithm)) {
      algorithm = NormAlgorithm{
          .schedule = norm->schedule, .walk = norm->walk, .vector = norm->vector, .cluster = norm->cluster > 1};
    }
    return algorithm;
  };
  std::vector<Algorithm> kept;
  for (const Algorithm& candidate : candidates) {
    if (!std::ranges::contains(kept, kind(candidate), kind)) kept.push_back(candidate);
  }
  return kept;
}

}  // namespace convolt::test
