// Runs problems against the reference on every device. These variables steer it:
//
//   CONVOLT_TEST_DEVICES   such as cuda,sim:gfx942; by default the CPU, the simulators and each GPU
//   CONVOLT_TEST_FAMILIES  such as patch,gemm; by default all
//   CONVOLT_TEST_SCALE     multiplies the number of problems and of kernels
//   CONVOLT_TEST_SEED      draws other problems
#pragma once

#include <random>
#include <set>
#include <string>
#include <vector>

#include "check/sweep.hpp"

namespace convolt::test {

std::vector<std::string> test_devices();
bool under_test(std::string_view family);

/// `count` times CONVOLT_TEST_SCALE, rounded up.
int scaled(double count);

/// Draws the same numbers with any standard library.
class Random {
 public:
  explicit Random(std::uint64_t stream);

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

/// Gathers candidates to check, up to a number of distinct kernels: compiling them is nearly all of a test's time.
class Trials {
 public:
  Trials(const Device& device, int kernels);

  /// Tests may alter it, to plan as for another chip.
  Chip chip;
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();

  bool has_room() const { return std::ssize(kernels_) < budget_; }

  /// The candidates of the families under test, best first. Fails the test if the problem has none of any family.
  std::vector<Algorithm> candidates(const Problem& problem) const;

  /// Leaves out the algorithms that refuse the problem, and those that need a new kernel when there is no room.
  void add(const Problem& problem, const std::vector<Algorithm>& algorithms, const CheckOptions& check = {});

  /// Runs each twice. A failure prints the command that replays it.
  void expect_right() const;

 private:
  Device device_;
  int budget_;
  std::set<std::string> kernels_;
  std::vector<Job> jobs_;
};

}  // namespace convolt::test
