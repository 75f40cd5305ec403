// A problem, an algorithm and its compiled kernels, ready to run.
#pragma once

#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "convolt/algorithm.hpp"
#include "convolt/problem.hpp"

namespace convolt {

struct PlanOptions {
  std::size_t workspace_limit = std::numeric_limits<std::size_t>::max();  // bytes; 0 always works
  std::optional<Algorithm> algorithm;                                     // forced; throws if the builder refuses it
};

/// Who picked a plan's algorithm.
enum class Chooser { caller, tuning_record, ranker, cost_model };
constexpr auto enumerators(Chooser) { return spelled("caller", "tuning record", "ranker", "cost model"); }

/// Immutable, cheap to copy, and safe to run from many threads at once.
class Plan {
 public:
  Plan(const Problem& problem, const Device& device, const PlanOptions& options = {});

  const Problem& problem() const;
  const Device& device() const;
  const Algorithm& algorithm() const;
  Chooser chooser() const;
  std::size_t workspace_size() const;

  /// Enqueues the work; neither allocates device memory nor waits. `addresses` follow `operands(problem)`.
  /// `workspace` has `workspace_size()` bytes, aligned to 16, with any contents.
  void run(std::span<const void* const> addresses, void* workspace = nullptr, Stream stream = {}) const;
  void run(std::initializer_list<const void*> addresses, void* workspace = nullptr, Stream stream = {}) const {
    run(std::span(addresses.begin(), addresses.size()), workspace, stream);
  }

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// The default plan for a problem, from a bounded cache in memory.
Plan cached_plan(const Problem& problem, const Device& device,
                 std::size_t workspace_limit = std::numeric_limits<std::size_t>::max());

}  // namespace convolt
