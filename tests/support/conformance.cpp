// Picks devices and candidates for the conformance tests, and reports what is wrong.
#include "support/conformance.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "problem/words.hpp"
#include "runtime/backend.hpp"
#include "runtime/log.hpp"

namespace convolt::test {
namespace {

double number_from(const char* variable) {
  const std::string text(environment(variable));
  return text.empty() ? 1 : parse_real(variable, text);
}

}  // namespace

std::vector<std::string> test_devices() {
  const std::string chosen(environment("CONVOLT_TEST_DEVICES"));
  std::vector<std::string> names;
  for (const std::string_view name : split(chosen, ",")) names.emplace_back(name);
  if (!names.empty()) return names;
  for (const Device& device : devices()) names.push_back(to_string(device));
  names.insert(names.end(), {"sim:sm_80", "sim:sm_90", "sim:gfx90a", "sim:gfx942", "sim:gfx1100", "sim:gfx1201"});
  return names;
}

bool under_test(std::string_view family) {
  const std::string families(environment("CONVOLT_TEST_FAMILIES"));
  return families.empty() || std::ranges::contains(split(families, ","), family);
}

int scaled(double count) { return static_cast<int>(std::ceil(count * number_from("CONVOLT_TEST_SCALE"))); }

Random::Random(std::uint64_t stream)
    : engine_(stream * 1000003 + static_cast<std::uint64_t>(number_from("CONVOLT_TEST_SEED"))) {}

Trials::Trials(const Device& device, int kernels) : chip(backend(device).chip()), device_(device), budget_(kernels) {}

std::vector<Algorithm> Trials::candidates(const Problem& problem) const {
  std::vector<Algorithm> algorithms;
  try {
    if (choose(problem, chip, {workspace_limit}).program.steps.empty()) return {Algorithm{}};
  } catch (const InvalidArgument& error) {
    if (environment("CONVOLT_TEST_FAMILIES").empty()) ADD_FAILURE() << error.what();
  }
  for (const Candidate& candidate : rank(problem, chip).candidates) {
    if (under_test(family_of(candidate.algorithm)) && candidate.workspace <= workspace_limit)
      algorithms.push_back(candidate.algorithm);
  }
  return algorithms;
}

void Trials::add(const Problem& problem, const std::vector<Algorithm>& algorithms, const CheckOptions& check) {
  Job job{.problem = problem, .check = check};
  for (const Algorithm& algorithm : algorithms) {
    try {
      Choice choice = choose(problem, chip, {workspace_limit, algorithm});
      std::set<std::string> fresh;
      for (const Kernel& kernel : kernels_of(choice.program)) {
        if (!kernels_.contains(kernel.type + kernel.prelude)) fresh.insert(kernel.type + kernel.prelude);
      }
      if (!fresh.empty() && !has_room()) continue;
      kernels_.merge(fresh);
      job.choices.push_back(std::move(choice));
    } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): it was drawn for another size
    }
  }
  if (!job.choices.empty()) jobs_.push_back(std::move(job));
}

void Trials::expect_right() const {
  int checked = 0;
  sweep(device_, jobs_, {.repeated = true}, [&](std::size_t index, std::size_t choice, const Outcome& outcome) {
    const Job& job = jobs_[index];
    ++checked;
    if (outcome.verdict.ok()) return true;
    ADD_FAILURE() << outcome.verdict.fault << "\nconvolt run " << to_string(job.problem) << " --device "
                  << to_string(device_) << " --algorithm '" << describe(job.choices[choice].candidate.algorithm)
                  << "' --data " << name_of(job.check.data) << (job.check.in_place ? " --in-place" : "")
                  << (job.check.non_finite < 0 ? "" : " --non-finite " + std::to_string(job.check.non_finite));
    return true;
  });
  std::printf("%d runs of %zu problems, with %zu kernels\n", checked, jobs_.size(), kernels_.size());
  if (environment("CONVOLT_TEST_FAMILIES").empty()) {
    EXPECT_GT(checked, 0);
  }
}

}  // namespace convolt::test
