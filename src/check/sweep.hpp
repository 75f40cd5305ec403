// Checks and times many candidates of many problems, while the host compiles and evaluates those that come next.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "check/expectation.hpp"
#include "select/choice.hpp"

namespace convolt {

struct Job {
  Problem problem;
  std::vector<Choice> choices;
  CheckOptions check;
};

struct SweepOptions {
  int samples = 0;        // of each right candidate's time; fewer if it is long
  bool cut_off = false;   // a candidate far behind its problem's best gets a single run
  bool repeated = false;  // each runs twice, and must give the same bits
};

/// In microseconds.
struct Timing {
  int samples = 0;
  double min = 0;
  double median = 0;
  double mean = 0;
  double max = 0;
  double deviation = 0;
};

struct Outcome {
  Verdict verdict;  // a kernel that does not compile, load or run is at fault too
  Timing timing;
};

/// Takes each outcome, in order, and says whether to go on.
using OutcomeHandler = std::function<bool(std::size_t job, std::size_t choice, const Outcome& outcome)>;

/// Throws DeviceError, naming the candidate, only if one leaves the device unusable.
void sweep(const Device& device, std::span<const Job> jobs, const SweepOptions& options, const OutcomeHandler& handle);

/// The jobs' distinct kernels, in order of first use.
std::vector<Kernel> kernels_of(std::span<const Job> jobs);

/// The roofline: the least time that the chip's memory and arithmetic allow, and on a GPU one launch.
double floor_microseconds(const Problem& problem, const Chip& chip);

}  // namespace convolt
