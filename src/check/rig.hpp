// The device's half of a check: fenced memory that holds a problem's operands, kept from one problem to the next.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "check/expectation.hpp"
#include "convolt/plan.hpp"
#include "runtime/backend.hpp"

namespace convolt {

/// Something to check or time.
struct Subject {
  std::function<void(const Bindings&, Stream)> run;
  std::size_t workspace = 0;  // bytes
};
Subject subject_of(const Plan& plan);

class Rig {
 public:
  explicit Rig(const Device& device)
      : device_(device), backend_(backend(device)), fenced_(device.kind != DeviceKind::sim) {}

  /// Lays out and fills the operands. It asks for the expectation only once they are known to fit in memory, since one
  /// for a problem far too large would take hours.
  void load(const Problem& problem, const std::function<Expectation()>& expect);
  void load(const Problem& problem, const CheckOptions& options = {}) {
    load(problem, [&] { return Expectation(problem, options); });
  }

  /// Poisons the outputs and the workspace, runs once, and looks at the outputs and at every fence.
  Verdict check(const Subject& subject);

  /// Microseconds a run, for each sample. On a GPU a sample is the mean over copies of the operands that together
  /// overflow the cache; a `glance` uses only the first copy.
  std::vector<double> time(const Subject& subject, int samples, bool glance = false);

 private:
  std::byte* reserve(Buffer& buffer, std::int64_t bytes);
  std::byte* address(int operand, std::int64_t copy = 0) const;
  std::vector<const void*> addresses(std::int64_t copy) const;
  void repeat(std::byte* start, std::int64_t filled, std::int64_t bytes);
  void fill(int operand);
  bool intact(const std::byte* fence);
  void make_copies();

  Device device_;
  Backend& backend_;
  bool fenced_;  // the simulator needs none: it checks each access, reads too, against allocations of the exact size
  std::optional<Expectation> expectation_;
  Buffer arena_;
  Buffer workspace_;
  std::vector<Buffer> unfenced_;
  std::vector<std::byte*> starts_;  // of each operand
  std::int64_t copy_bytes_ = 0;
  std::int64_t copies_ = 1;
  bool copied_ = false;
};

/// Checks one plan.
Verdict check(const Plan& plan, const CheckOptions& options = {});

}  // namespace convolt
