// A first training step meets its layers one at a time, and would compile on one core. This gives the others work.
#include "convolt/prepare.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <list>
#include <mutex>

#include "runtime/backend.hpp"
#include "runtime/parallel.hpp"
#include "select/choice.hpp"

namespace convolt {
namespace {

std::vector<Problem> gradients_of(ConvProblem conv) {
  if (conv.pass != Pass::forward) return {};
  const bool biased = !conv.d.empty();
  conv.epilogue = {};
  conv.d.clear();
  std::vector<Problem> gradients;
  for (const Pass pass : {Pass::backward_data, Pass::backward_weights}) {
    conv.pass = pass;
    conv.with_dbias = biased && pass == Pass::backward_weights;
    gradients.emplace_back(conv);
  }
  return gradients;
}

std::vector<Problem> gradients_of(NormProblem norm) {
  if (norm.pass != NormPass::train) return {};
  norm.pass = NormPass::backward;
  norm.dx = norm.y;
  if (norm.residual) norm.dresidual = norm.y;
  norm.has_dscale = norm.has_scale;
  norm.has_dbias = norm.has_bias;
  return {norm};
}

std::vector<Problem> gradients_of(const auto& /*product*/) { return {}; }

/// Threads that last while there is work. Each caller has its own, since a thread's objects are destroyed before any
/// static one: at exit, no helper is left inside a compiler that is being taken apart.
class Helpers {
 public:
  void add(Problem problem, const Device& device) {
    const std::scoped_lock lock(mutex_);
    if (waiting_.size() == most_waiting) return;
    waiting_.emplace_back(std::move(problem), device);
    threads_.remove_if(
        [](const auto& one) { return one.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    if (working_ == std::min(usable_cores() - 1, most_threads)) return;
    threads_.push_back(std::async(std::launch::async, [this] { work(); }));
    ++working_;
  }

  /// A child of a fork has this object, but none of its threads.
  bool inherited() const { return getpid() != process_; }

  void drop_waiting() {
    const std::scoped_lock lock(mutex_);
    waiting_.clear();
  }

 private:
  static constexpr std::size_t most_threads = 6;
  static constexpr std::size_t most_waiting = 1024;

  void work() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      const auto [problem, device] = std::move(waiting_.back());  // a backward pass begins with the last layer
      waiting_.pop_back();
      lock.unlock();
      try {
        Backend& where = backend(device);
        where.prepare(kernels_of(choose(problem, where.chip()).program));
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the plan that needs the kernel will report it
      }
      lock.lock();
    }
    --working_;
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::vector<std::pair<Problem, Device>> waiting_;
  std::size_t working_ = 0;
  std::list<std::future<void>> threads_;  // last, so that they are joined first
};

struct Dismiss {
  void operator()(Helpers* helpers) const {
    if (helpers->inherited()) return;
    helpers->drop_waiting();
    delete helpers;
  }
};

}  // namespace

void prepare_backward(const Problem& forward, const Device& device) try {
  if (device.kind == DeviceKind::cpu) return;
  thread_local const std::unique_ptr<Helpers, Dismiss> helpers(new Helpers);
  if (helpers->inherited()) return;
  for (Problem& gradient : std::visit([](const auto& one) { return gradients_of(one); }, forward)) {
    helpers->add(std::move(gradient), device);
  }
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): no thread could be started
}

}  // namespace convolt
