// The commands that run nothing: `explain`, `compile` and `devices`.
#include <fmt/core.h>

#include <algorithm>

#include "report.hpp"
#include "runtime/backend.hpp"

namespace convolt::cli {

int explain(const Options& options) {
  const Chip chip = chip_of(options);
  const std::size_t listed_candidates = candidate_count(options, options.json ? Selection::all : 10);
  for (const ListedProblem& listed : problems_of(options).problems) {
    Explanation explanation{rank(listed.problem, chip), listed_candidates};
    const auto& [candidates, refusals] = explanation.ranking;
    if (!candidates.empty() || refusals.empty()) explanation.choice = choose(listed.problem, chip, {options.workspace});
    print_explanation(listed, explanation, chip, options.json);
  }
  return 0;
}

int compile(const Options& options) {
  const Chip chip = chip_of(options);
  const Workload workload = plan_workload(options, chip);
  const std::vector<Kernel> kernels = kernels_of(workload.jobs);
  if (options.arch.empty() && device_of(options).kind == DeviceKind::sim) {
    backend(device_of(options)).prepare(kernels);
  } else if (!kernels.empty()) {
    const std::vector<Binary> binaries = convolt::compile(kernels, chip.target);
    std::size_t next = 0;  // kernels are in order of first use
    for (const Job& job : workload.jobs) {
      for (const Choice& choice : job.choices) {
        for (const Kernel& kernel : kernels_of(choice.program)) {
          if (next == kernels.size() || kernel != kernels[next]) continue;
          print_kernel(kernel, binaries[next++], choice.candidate.algorithm, options.json);
        }
      }
    }
  }
  fmt::print(options.json ? stderr : stdout, "{} kernels for {} problems are compiled for {}\n", kernels.size(),
             workload.jobs.size(), to_string(chip.target));
  return workload.failed > 0 ? exit_wrong : 0;
}

int list_devices(const Options& options) {
  for (const Device& device : devices()) print_device(device, backend(device).chip(), options.json);
  return 0;
}

}  // namespace convolt::cli
