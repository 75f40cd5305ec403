// Fills a stock by asking, problem after problem, what a plan would find in it.
#include "check/packing.hpp"

#include <algorithm>
#include <utility>

#include "runtime/compiler.hpp"

namespace convolt {
namespace {

/// Less than a plan forgives, which leaves the rest for other batch sizes and chips.
constexpr double packed_loss = 0.6 * forgiven_loss;
/// Kernels that this many problems ask for are likely to serve others too.
constexpr int popular = 4;

struct Wish {
  Job* job;
  Choice choice;
  int demand = INT32_MAX;  // for the rarest of its kernels
};

/// Takes the jobs' choices. Popular ones come first, and the rest keep their order.
std::vector<Wish> wishes_of(std::span<Job> jobs) {
  std::vector<Wish> wishes;
  std::map<std::string, int> demand;
  for (Job& job : jobs) {
    for (Choice& choice : std::exchange(job.choices, {})) {
      for (const Kernel& kernel : kernels_of(choice.program)) ++demand[identity(kernel)];
      wishes.push_back({&job, std::move(choice)});
    }
  }
  for (Wish& wish : wishes) {
    for (const Kernel& kernel : kernels_of(wish.choice.program))
      wish.demand = std::min(wish.demand, demand[identity(kernel)]);
    if (wish.demand < popular) wish.demand = 0;
  }
  std::ranges::stable_sort(wishes, std::greater{}, &Wish::demand);
  return wishes;
}

}  // namespace

Stock choose_pack(std::span<Job> jobs, const Chip& chip, std::size_t kernels, std::size_t workspace_limit) {
  Stock stock;
  const auto fits = [&](const Choice& choice) {
    const std::size_t missing = stock.missing(choice.program);
    return missing > 0 && (kernels == 0 || stock.kernels() + missing <= kernels);
  };
  const auto keep = [&](Job& job, Choice choice) {
    stock.add(choice.program);
    job.choices.push_back(std::move(choice));
  };

  std::vector<Wish> wishes = wishes_of(jobs);
  for (Job& job : jobs) {
    for (Choice& choice : general_choices(job.problem, chip)) {
      if (fits(choice)) keep(job, std::move(choice));
    }
  }
  for (auto& [job, choice, demand] : wishes) {
    if (!fits(choice) || (kernels > 0 && choose_stocked(job->problem, chip, stock, packed_loss, workspace_limit)))
      continue;
    stock.add(signature_of(job->problem, chip.target), choice.candidate.algorithm);
    keep(*job, std::move(choice));
  }
  return stock;
}

}  // namespace convolt
