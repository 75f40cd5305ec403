// The commands that run kernels: `run` and `tune`.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "report.hpp"
#include "runtime/backend.hpp"
#include "runtime/cache.hpp"
#include "select/records.hpp"

namespace convolt::cli {
namespace {

constexpr int tuned_of_each_family = 8;

volatile std::sig_atomic_t interrupted = 0;

/// The first Ctrl-C ends the sweep after its candidate; the second ends the process.
void catch_interrupt() {
  std::signal(SIGINT, [](int /*signal*/) {
    interrupted = 1;
    std::signal(SIGINT, SIG_DFL);
  });
}

/// Sweeps a workload, printing and counting the outcomes.
class Measurement {
 public:
  Measurement(const Options& options, const Device& device, const Workload& workload)
      : options_(options), device_(device), workload_(workload), failed_(workload.failed) {
    for (const Job& job : workload.jobs) total_ += job.choices.size();
  }

  /// `note` sees each outcome after it is printed.
  void sweep(const SweepOptions& how, const std::function<void(std::size_t, std::size_t, const Outcome&)>& note) {
    catch_interrupt();
    draw_progress();
    convolt::sweep(device_, workload_.jobs, how, [&](std::size_t job, std::size_t choice, const Outcome& outcome) {
      clear_progress();
      ++(outcome.verdict.ok() ? passed_ : failed_);
      if (!options_.quiet || !outcome.verdict.ok()) print(job, choice, outcome);
      note(job, choice, outcome);
      draw_progress();
      return interrupted == 0;
    });
    clear_progress();
  }

  /// With `--json`, standard output holds nothing but objects.
  std::FILE* prose() const { return options_.json ? stderr : stdout; }

  int finish() const {
    fmt::print(prose(), "{} passed, {} failed{}{}\n", passed_, failed_,
               workload_.skipped > 0 ? fmt::format(", {} skipped", workload_.skipped) : "",
               interrupted != 0 ? "; interrupted" : "");
    return failed_ > 0 ? exit_wrong : interrupted != 0 ? exit_interrupted : 0;
  }

 private:
  void print(std::size_t job, std::size_t choice, const Outcome& outcome) {
    if (!options_.json && titled_ != job) fmt::print("{}\n", title(workload_.problems[job]));
    titled_ = job;
    print_outcome(workload_.problems[job], workload_.jobs[job].choices[choice], outcome, backend(device_).chip(),
                  options_.json);
  }

  void draw_progress() const {
    constexpr std::size_t width = 40;
    const std::size_t done = passed_ + failed_ - workload_.failed;
    if (terminal_) fmt::print(stderr, "[{:<{}}] {}/{}", std::string(width * done / total_, '#'), width, done, total_);
  }
  void clear_progress() const {
    if (terminal_) fmt::print(stderr, "\r\033[K");
  }

  const Options& options_;
  Device device_;
  const Workload& workload_;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::size_t total_ = 0;
  std::size_t passed_ = 0;
  std::size_t failed_;
  std::optional<std::size_t> titled_;
};

/// Where the time of a logged run goes.
void print_totals(std::FILE* file, const std::vector<ListedProblem>& problems, const std::vector<double>& times) {
  std::vector<std::pair<double, std::size_t>> totals;
  for (std::size_t index = 0; index < problems.size(); ++index) {
    if (std::isfinite(times[index])) totals.emplace_back(times[index] * problems[index].count, index);
  }
  std::ranges::sort(totals, std::greater{});
  fmt::print(file, "\n{:>12} {:>7} {:>10}  problem\n", "total us", "count", "us");
  for (const auto& [total, index] : totals) {
    fmt::print(file, "{:12.1f} {:7} {:10.1f}  {}\n", total, problems[index].count, times[index],
               title(problems[index]));
  }
}

/// Puts what runs today first, so that a narrow or interrupted search never records something slower.
void add_incumbent(Job& job, const Chip& chip) {
  Choice incumbent = choose(job.problem, chip);
  std::erase_if(job.choices,
                [&](const Choice& choice) { return choice.candidate.algorithm == incumbent.candidate.algorithm; });
  job.choices.insert(job.choices.begin(), std::move(incumbent));
}

}  // namespace

int run(const Options& options) {
  const Device device = device_of(options);
  const Workload workload = plan_workload(options, backend(device).chip());
  const bool timed = !options.no_time && device.kind != DeviceKind::sim;
  std::vector<double> best(workload.jobs.size(), INFINITY);
  Measurement measurement(options, device, workload);
  measurement.sweep({.samples = timed ? options.samples : 0},
                    [&](std::size_t job, std::size_t, const Outcome& outcome) {
                      if (outcome.timing.samples > 0) best[job] = std::min(best[job], outcome.timing.median);
                    });
  if (timed && workload.from_log) print_totals(measurement.prose(), workload.problems, best);
  return measurement.finish();
}

int tune(const Options& options) {
  const Device device = device_of(options);
  const Chip& chip = backend(device).chip();
  Workload workload = plan_workload(options, chip, tuned_of_each_family);
  if (!options.no_record) {
    for (Job& job : workload.jobs) add_incumbent(job, chip);
  }
  Measurement measurement(options, device, workload);
  std::vector<double> times;  // of the current problem's candidates
  bool unrecorded = false;
  measurement.sweep({.samples = options.samples, .cut_off = true},
                    [&](std::size_t job, std::size_t choice, const Outcome& outcome) {
                      const std::vector<Choice>& choices = workload.jobs[job].choices;
                      times.resize(choice);
                      times.push_back(outcome.timing.samples > 0 ? outcome.timing.median : INFINITY);
                      const auto best = std::ranges::min_element(times);
                      if (!std::isfinite(*best)) return;
                      const Algorithm& winner = choices[best - times.begin()].candidate.algorithm;
                      // Recorded as soon as it leads, so that nothing is lost however the process ends.
                      if (!options.no_record && best == times.end() - 1)
                        unrecorded |= !record_algorithm(workload.jobs[job].problem, chip, winner);
                      if (times.size() == choices.size() && !options.json && !options.quiet) {
                        fmt::print("  best {:7.1f} us, {:.2f} times as fast as the first: {}\n", *best,
                                   times.front() / *best, describe(winner));
                      }
                    });
  const int status = measurement.finish();
  if (unrecorded) {
    throw Error(
        fmt::format("CONVOLT_CACHE_DIR: records could not be kept in `{}`; it must be a folder that you, and no "
                    "other user, can write to",
                    cache_directory().string()));
  }
  return status;
}

}  // namespace convolt::cli
