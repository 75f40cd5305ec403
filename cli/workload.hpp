// From a command line to the device, the problems and the candidates that it means.
#pragma once

#include "check/selection.hpp"
#include "check/sweep.hpp"
#include "commands.hpp"
#include "convolt/text.hpp"

namespace convolt::cli {

Device device_of(const Options& options);
/// That of `--arch`, or else of the device.
Chip chip_of(const Options& options);

/// Every problem in each type and layout asked for. Throws if there is none.
ProblemList problems_of(const Options& options);

/// `--candidates`, or `otherwise` without it.
int candidate_count(const Options& options, int otherwise);

/// The problems that have candidates to try, and a job for each.
struct Workload {
  std::vector<ListedProblem> problems;
  std::vector<Job> jobs;
  bool from_log = false;
  int skipped = 0;  // the families asked for refuse them, or `--kernels` leaves them out
  int failed = 0;   // nothing could be planned
};

/// Says on standard error which problems are left out, and why. Throws if all are.
Workload plan_workload(const Options& options, const Chip& chip, int each_family = 0);

}  // namespace convolt::cli
