// Keeps a device busy with candidates, and survives the ones that fail.
#include "check/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <numeric>
#include <set>
#include <thread>

#include "check/rig.hpp"
#include "runtime/compiler.hpp"
#include "runtime/parallel.hpp"

namespace convolt {
namespace {

constexpr double launch_microseconds = 1.5;
constexpr double long_microseconds = 2000;  // a run this long varies little, and hardly feels the cache

Timing summary(std::vector<double> times) {
  std::ranges::sort(times);
  const std::size_t count = times.size();
  Timing timing{.samples = static_cast<int>(count),
                .min = times.front(),
                .median = (times[(count - 1) / 2] + times[count / 2]) / 2,
                .mean = std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(count),
                .max = times.back()};
  for (const double time : times) timing.deviation = std::hypot(timing.deviation, time - timing.mean);
  timing.deviation /= std::sqrt(static_cast<double>(count));
  return timing;
}

/// Compiles in order of use. A kernel that fails here fails again, and is reported, when its candidate is loaded.
std::jthread compile_ahead(Backend& backend, std::vector<Kernel> kernels) {
  return std::jthread([&backend, kernels = std::move(kernels)](const std::stop_token& stop) {
    parallel_for(kernels.size(), [&](std::size_t index) {
      try {
        if (!stop.stop_requested()) backend.prepare({&kernels[index], 1});
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      }
    });
  });
}

class Sweep {
 public:
  Sweep(const Device& device, const SweepOptions& options)
      : backend_(backend(device)), rig_(device), options_(options) {}

  void begin(const Problem& problem, std::future<Expectation> expectation) {
    best_ = INFINITY;
    setup_fault_.clear();
    try {
      rig_.load(problem, [&] { return expectation.get(); });
    } catch (const std::exception& error) {
      setup_fault_ = error.what();
    }
  }

  Outcome measure(const Problem& problem, const Choice& choice) try {
    if (!setup_fault_.empty()) return {{.fault = setup_fault_}};
    const auto executable = backend_.load(choice.program);
    const Subject subject{[&](const Bindings& bindings, Stream stream) { executable->run(bindings, stream); },
                          choice.candidate.workspace};
    Outcome outcome{rig_.check(subject)};
    if (outcome.verdict.ok() && options_.repeated && rig_.check(subject).digest != outcome.verdict.digest) {
      outcome.verdict.fault = "a second run gave other bits";
    }
    if (outcome.verdict.ok() && options_.samples > 0 && !choice.program.steps.empty()) outcome.timing = time(subject);
    return outcome;
  } catch (const std::exception& error) {
    try {
      backend_.synchronize({});
    } catch (const DeviceError&) {
      throw DeviceError(fmt::format("`{}` left the device unusable on `{}`: {}", describe(choice.candidate.algorithm),
                                    to_string(problem), error.what()));
    }
    return {{.fault = error.what()}};
  }

 private:
  Timing time(const Subject& subject) {
    const Timing glance = summary(rig_.time(subject, 1, true));
    const double lone_launch = 10;  // microseconds that a single run may lose to its launch
    if (options_.cut_off && glance.median > 2 * best_ + lone_launch) return glance;
    const bool brief = glance.median < long_microseconds;
    const Timing timing = summary(rig_.time(subject, brief ? options_.samples : std::min(options_.samples, 3), !brief));
    best_ = std::min(best_, timing.median);
    return timing;
  }

  Backend& backend_;
  Rig rig_;
  SweepOptions options_;
  std::string setup_fault_;
  double best_ = INFINITY;
};

}  // namespace

void sweep(const Device& device, std::span<const Job> jobs, const SweepOptions& options, const OutcomeHandler& handle) {
  const std::jthread compiler = compile_ahead(backend(device), kernels_of(jobs));
  std::deque<std::future<Expectation>> ahead;
  Sweep sweep(device, options);
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    while (ahead.size() < std::min(usable_cores(), jobs.size() - job)) {
      const Job& next = jobs[job + ahead.size()];
      // Work in the background would disturb the CPU's times, and is wasted on a problem that may not fit.
      const bool early = device.kind != DeviceKind::cpu && work(next.problem).bytes < 0x1p32;
      ahead.push_back(std::async(early ? std::launch::async : std::launch::deferred,
                                 [&next] { return Expectation(next.problem, next.check); }));
    }
    sweep.begin(jobs[job].problem, std::move(ahead.front()));
    ahead.pop_front();
    for (std::size_t choice = 0; choice < jobs[job].choices.size(); ++choice) {
      if (!handle(job, choice, sweep.measure(jobs[job].problem, jobs[job].choices[choice]))) return;
    }
  }
}

std::vector<Kernel> kernels_of(std::span<const Job> jobs) {
  std::vector<Kernel> kernels;
  std::set<std::string> seen;
  for (const Job& job : jobs) {
    for (const Choice& choice : job.choices) {
      for (Kernel& kernel : kernels_of(choice.program)) {
        if (seen.insert(identity(kernel)).second) kernels.push_back(std::move(kernel));
      }
    }
  }
  return kernels;
}

double floor_microseconds(const Problem& problem, const Chip& chip) {
  const Work least = work(problem);
  const DataType dtype = std::visit([](const auto& one) { return one.dtype; }, problem);
  return std::max(least.flops / chip.flops_per_microsecond(dtype), least.bytes / chip.bytes_per_microsecond) +
         (chip.target.is_gpu() ? launch_microseconds : 0);
}

}  // namespace convolt
