// The commands that run nothing: `explain`, `compile` and `devices`.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "check/packing.hpp"
#include "problem/checks.hpp"
#include "report.hpp"
#include "runtime/backend.hpp"
#include "runtime/pack.hpp"

namespace convolt::cli {
namespace {

/// Empty, with a note, where there is no compiler: the rest of an explanation needs none.
std::vector<Footprint> footprints(const Problem& problem, const Program& program, const Chip& chip) try {
  std::vector<Footprint> all;
  for (const Binary& binary : convolt::compile(kernels_of(program), chip.target)) {
    const auto& launch = std::get<Launch>(program.steps[all.size()]);
    all.push_back(footprint(launch, binary, signature_of(problem, chip.target).dtype, chip));
  }
  return all;
} catch (const DeviceError& error) {
  fmt::print(stderr, "convolt: kernels are not shown: {}\n", error.what());
  return {};
}

void write_binary(const std::filesystem::path& folder, const std::string& stem, const Binary& binary, Target target) {
  create_directories(folder);
  const auto file = folder / (stem + (target.vendor == Vendor::amd ? ".hsaco" : ".cubin"));
  if (!(std::ofstream(file, std::ios::binary) << binary.code << std::flush))
    throw Error("cannot write " + file.string());
}

}  // namespace

int explain(const Options& options) {
  const Chip chip = chip_of(options);
  const std::size_t listed_candidates = candidate_count(options, options.json ? Selection::all : 10);
  const std::vector<ListedProblem> problems = problems_of(options).problems;
  // One layer's passes compile in a moment. For a whole file there is `compile`.
  const bool with_kernels = !options.arch.empty() && problems.size() <= 4;
  for (const ListedProblem& listed : problems) {
    Explanation explanation{rank(listed.problem, chip), listed_candidates};
    const auto& [candidates, refusals, ranked_by] = explanation.ranking;
    if (!candidates.empty() || refusals.empty()) explanation.choice = choose(listed.problem, chip, {options.workspace});
    if (with_kernels && explanation.choice)
      explanation.kernels = footprints(listed.problem, explanation.choice->program, chip);
    print_explanation(listed, explanation, chip, options.json);
  }
  return 0;
}

int compile(const Options& options) {
  const Chip chip = chip_of(options);
  if (!options.pack.empty() && options.arch.empty()) refuse("--pack: needs --arch, to say which GPU it is for");
  Options planned = options;
  if (!options.pack.empty()) planned.kernels = 0;  // a pack spends them in its own way
  Workload workload = plan_workload(planned, chip);
  const Stock stock =
      options.pack.empty() ? Stock() : choose_pack(workload.jobs, chip, options.kernels, options.workspace);
  const std::vector<Kernel> kernels = kernels_of(workload.jobs);
  if (options.arch.empty() && device_of(options).kind == DeviceKind::sim) {
    backend(device_of(options)).prepare(kernels);
  } else if (!kernels.empty()) {
    const std::vector<Binary> binaries = convolt::compile(kernels, chip.target);
    if (!options.pack.empty()) write_pack(options.pack, chip.target, kernels, binaries, stock.notes());
    std::size_t next = 0;  // kernels are in order of first use
    for (const Job& job : workload.jobs) {
      for (const Choice& choice : job.choices) {
        for (const auto& step : choice.program.steps) {
          const auto& launch = std::get<Launch>(step);
          if (next == kernels.size() || launch.kernel != kernels[next]) continue;
          const Binary& binary = binaries[next++];
          const DataType type = signature_of(job.problem, chip.target).dtype;
          print_kernel(footprint(launch, binary, type, chip), binary, choice.candidate.algorithm, options.json);
          if (options.output.empty()) continue;
          write_binary(options.output, fmt::format("{}_{}", launch.kernel.name, next), binary, chip.target);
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
