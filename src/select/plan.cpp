// Plans, and the cache of default ones.
#include "convolt/plan.hpp"

#include <fmt/format.h>

#include <mutex>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runtime/backend.hpp"
#include "runtime/log.hpp"
#include "select/addresses.hpp"
#include "select/choice.hpp"

namespace convolt {
namespace {

constexpr std::size_t remembered_problems = 4096;

void log_once(const Problem& problem) {
  static std::mutex mutex;
  static std::unordered_set<std::string> seen;
  const std::string line = to_string(problem);
  const std::scoped_lock lock(mutex);
  if (seen.size() == remembered_problems) seen.clear();
  if (seen.insert(line).second) log_line(line);
}

/// Two generations: when the young one is full it replaces the old, so a plan that stays in use is never dropped.
class PlanCache {
 public:
  std::optional<Plan> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    auto found = old_.extract(key);
    return found ? std::optional(keep(key, found.mapped())) : std::nullopt;
  }

  Plan insert(const std::string& key, const Plan& plan) {
    const std::scoped_lock lock(mutex_);
    return keep(key, plan);
  }

 private:
  Plan keep(const std::string& key, const Plan& plan) {
    if (young_.size() == remembered_problems / 2) old_ = std::exchange(young_, {});
    return young_.try_emplace(key, plan).first->second;
  }

  std::mutex mutex_;
  std::unordered_map<std::string, Plan> young_;
  std::unordered_map<std::string, Plan> old_;
};

}  // namespace

struct Plan::State {
  Problem problem;
  Device device;
  Candidate candidate;
  Chooser chooser;
  AddressCheck check;
  std::unique_ptr<Executable> executable;
};

Plan::Plan(const Problem& problem, const Device& device, const PlanOptions& options) {
  Backend& where = backend(device);
  Choice choice = choose(problem, where.chip(), options);
  if (logging()) log_once(problem);
  state_ = std::make_shared<State>(State{problem, device, choice.candidate, choice.chooser, AddressCheck(problem),
                                         where.load(std::move(choice.program))});
}

const Problem& Plan::problem() const { return state_->problem; }
const Device& Plan::device() const { return state_->device; }
const Algorithm& Plan::algorithm() const { return state_->candidate.algorithm; }
Chooser Plan::chooser() const { return state_->chooser; }
std::size_t Plan::workspace_size() const { return state_->candidate.workspace; }

void Plan::run(std::span<const void* const> addresses, void* workspace, Stream stream) const {
  state_->check(addresses);
  if (workspace_size() > 0 && (workspace == nullptr || alignment_of(workspace) < 16)) {
    throw InvalidArgument(fmt::format("workspace: is {}, but the plan needs {} bytes aligned to 16",
                                      static_cast<const void*>(workspace), workspace_size()));
  }
  state_->executable->run({addresses, workspace}, stream);
}

Plan cached_plan(const Problem& problem, const Device& device, std::size_t workspace_limit) {
  // Never destroyed: at exit the drivers that its plans refer to may be gone already.
  static PlanCache& cache = *new PlanCache;
  const std::string key = fmt::format("{} {} {}", to_string(device), workspace_limit, identity(problem));
  if (auto plan = cache.find(key)) return *plan;
  return cache.insert(key, Plan(problem, device, {workspace_limit}));
}

}  // namespace convolt
