// Runs MIOpenDriver's command line, and prints the lines that its users' scripts parse.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <numeric>

#include "check/rig.hpp"
#include "problem/checks.hpp"
#include "problem/miopen.hpp"
#include "report.hpp"

namespace convolt::cli {
namespace {

using miopen::Base;

/// Times are in milliseconds.
struct Result {
  Plan plan;
  Verdict verdict;
  double planning = 0;
  double wall = 0;
  double least = 0;
  double mean = 0;
  int iterations = 0;
};

double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

bool wants_wall(const miopen::Command& command) { return command.base() == Base::conv && command.integer("wall") != 0; }

Result measure(const Problem& problem, const Device& device, const miopen::Command& command) {
  const auto start = std::chrono::steady_clock::now();
  Result result{.plan = Plan(problem, device), .iterations = static_cast<int>(command.integer("iter"))};
  result.planning = milliseconds_since(start);
  const Subject subject = subject_of(result.plan);
  Rig rig(device);
  rig.load(problem);
  result.verdict = rig.check(subject);
  if (command.integer("time") == 0) return result;

  const std::vector<double> times = rig.time(subject, result.iterations);
  result.least = std::ranges::min(times) / 1e3;
  result.mean = std::accumulate(times.begin(), times.end(), 0.0) / result.iterations / 1e3;
  const auto by_the_wall = [&](const Bindings& bindings, Stream stream) {
    const auto first = std::chrono::steady_clock::now();
    for (int iteration = 0; iteration < result.iterations; ++iteration) subject.run(bindings, stream);
    synchronize(device, stream);
    result.wall = milliseconds_since(first) / result.iterations;
  };
  if (wants_wall(command)) rig.check({by_the_wall, subject.workspace});
  return result;
}

/// The bytes that a problem reads, and those that it writes.
std::pair<std::int64_t, std::int64_t> traffic(const Problem& problem) {
  std::pair<std::int64_t, std::int64_t> bytes;
  for (const Operand& operand : operands(problem)) {
    (operand.access == Access::read ? bytes.first : bytes.second) +=
        std::min(operand.view.count(), operand.view.span()) * size_of(operand.dtype);
  }
  return bytes;
}

void print_conv_stats(const ConvProblem& conv, double milliseconds) {
  const std::span filter = std::span(conv.w.sizes).subspan(2);
  const std::string taps = fmt::to_string(fmt::join(filter, ", "));
  const std::string output = fmt::to_string(fmt::join(std::span(conv.y.sizes).subspan(2), ", "));
  const std::int64_t k = conv.y.sizes[1];
  const std::string sizes =  // in MIOpenDriver's orders, which its header does not follow
      conv.pass == Pass::backward_data ? fmt::format("{}, {}, {}", taps, k, output)
                                       : fmt::format("{}, {}, {}", output, taps, k);
  const bool deep = filter.size() == 3;
  const double flops = work(conv).flops;
  const auto [read, written] = traffic(conv);
  fmt::print("stats: name{}, n, c, {}, k, flopCnt, bytesRead, bytesWritten, GFLOPs, GB/s, timeMs\n",
             deep && conv.pass == Pass::forward ? "  " : "", deep ? "do, ho, wo, z, y, x" : "ho, wo, x, y");
  fmt::print("stats: {}-conv{}u{}, {}, {}, {},  {:.0f}, {}, {}, {:.0f}, {:.0f}, {:f}\n",
             spelled("fwd", "bwdd", "bwdw")[static_cast<int>(conv.pass)], fmt::join(filter, "x"),
             conv.geometry.stride[0], conv.x.sizes[0], conv.x.sizes[1], sizes, flops, read, written,
             flops / milliseconds / 1e6, static_cast<double>(read + written) / milliseconds / 1e6, milliseconds);
}

void print_conv_times(const Result& result, bool wall) {
  const auto& conv = std::get<ConvProblem>(result.plan.problem());
  const auto direction =
      spelled("Forward", "Backward Data", "Backward Weights", "Backward Bias")[static_cast<int>(conv.pass)];
  const Algorithm& algorithm = result.plan.algorithm();
  constexpr int direct = 1;  // MIOpen's ids
  constexpr int implicit_gemm = 5;
  if (wall) {  // a plan knows its workspace, so asking for it takes no time of its own
    fmt::print("Wall-clock Time {} Conv. Elapsed: {:f} ms, Auxiliary API calls: {:f} ms (GWSS: 0.000000)\n", direction,
               result.wall, result.planning);
  }
  fmt::print("MIOpen {} Conv. Algorithm: {}, Solution: {}/convolt_{}\n", direction,
             family_of(algorithm) == GemmAlgorithm::family ? implicit_gemm : direct, algorithm.index() + 1,
             family_of(algorithm));
  fmt::print("GPU Kernel Time {} Conv. Elapsed: {:f} ms (average)\n", direction, result.mean);
  if (conv.pass != Pass::backward_bias) print_conv_stats(conv, result.mean);
}

bool is_backward_norm(const Problem& problem) {
  const auto* norm = std::get_if<NormProblem>(&problem);
  return norm != nullptr && is_backward(norm->pass);
}

void print_norm_times(const Result& result) {
  const bool backward = is_backward_norm(result.plan.problem());
  const auto [read, written] = traffic(result.plan.problem());
  fmt::print("GPU Kernel Min Time {} Batch Normalization Elapsed: {:f} ms\n", backward ? "Backwards" : "Forward",
             result.least);
  fmt::print("GPU Kernel Avg Time {} Batch Normalization Elapsed: {:f} ms{}\n", backward ? "Backward" : "Forward",
             result.mean, backward ? "" : fmt::format(", for {} iterations.", result.iterations));
  fmt::print("stats: bnorm{}, 0, {}, {}, 0, {:f}, {:f}\n", backward ? 'b' : 'f', read, written,
             static_cast<double>(read + written) / result.least / 1e6, result.least);
}

void print_times(const Result& result, const miopen::Command& command) {
  switch (command.base()) {
    case Base::conv: return print_conv_times(result, wants_wall(command));
    case Base::bnorm: return print_norm_times(result);
    case Base::gemm: return fmt::print("GPU Kernel Time Gemm Elapsed: {:f} ms\n", result.mean);
    case Base::fusion:
      fmt::print("GPU Fused Kernel Min Time Elapsed: {:f} ms\n", result.least);
      fmt::print("GPU Fused Kernel Avg Time Elapsed: {:f} ms, for {} iterations.\n", result.mean, result.iterations);
  }
}

/// What was verified, and how its success is worded.
std::pair<std::string_view, std::string> verification(const Result& result, Base base) {
  const Problem& problem = result.plan.problem();
  if (base == Base::gemm) return {"Forward GEMM", fmt::format("on CPU and GPU (err={:g})", result.verdict.error)};
  if (base == Base::fusion) return {"Forward Activation", "on CPU and GPU"};
  if (base == Base::bnorm)
    return {is_backward_norm(problem) ? "Backwards Prop Batch Norm" : "Forward Batch Norm", "on CPU and GPU."};
  constexpr auto subjects = spelled("Forward Convolution", "Backward Convolution Data", "Backward Convolution Weights",
                                    "Backward Convolution Bias");
  return {subjects[static_cast<int>(std::get<ConvProblem>(problem).pass)],
          fmt::format("OK on CPU reference ({:g} < 1)", result.verdict.error)};
}

/// Removes `--device`, which is convolt's own flag.
Options take_options(std::vector<std::string>& arguments) {
  Options options{.quiet = true};
  const auto device = std::ranges::find(arguments, "--device");
  if (arguments.end() - device >= 2) {
    options.device = device[1];
    arguments.erase(device, device + 2);
  }
  return options;
}

}  // namespace

bool is_driver_call(const std::string& program, const std::vector<std::string>& arguments) {
  return std::filesystem::path(program).stem() == "MIOpenDriver" ||
         (!arguments.empty() && miopen::is_operation(arguments[0]));
}

int miopen_driver(std::vector<std::string> arguments) {
  const auto asks_help = [](const std::string& word) { return word == "-?" || word == "-h" || word == "--help"; };
  if (arguments.empty() || asks_help(arguments[0])) {
    fmt::print("Usage: MIOpenDriver conv|bnorm|CBAInfer|gemm[fp16|bfp16] FLAGS; --help after it lists the flags\n");
    return 0;
  }
  if (arguments[0] == "--version") {
    fmt::print("MIOpen (version: {}) as served by convolt\n", CONVOLT_VERSION);
    return 0;
  }
  if (std::ranges::any_of(arguments, asks_help)) {
    fmt::print("Flags and their defaults:\n{}", miopen::Command(std::array<std::string_view, 1>{arguments[0]}).help());
    return 0;
  }
  if (arguments.size() > 1 && !arguments[1].starts_with('-')) {
    refuse("`{}`: is not a flag of MIOpenDriver's; a problem in convolt's own words goes after `convolt run`",
           arguments[1]);
  }
  fmt::print("MIOpenDriver {}\n", fmt::join(arguments, " "));
  Options options = take_options(arguments);
  const miopen::Command command(std::vector<std::string_view>(arguments.begin(), arguments.end()));
  if (command.integer("iter") < 1) refuse("--iter: is {}, but must be at least 1", command.text("iter"));
  const bool verify = command.integer("verify") != 0;
  const Device device = device_of(options);
  std::vector<Problem> problems;
  for (const std::string& line : command.lines()) problems.push_back(parse_problem(line));
  const bool conv = command.base() == Base::conv;
  if (conv && command.text("solution")[0] != '-' && command.text("solution") != "0") {
    fmt::print(stderr, "convolt: --solution {} names a solver of MIOpen's, so convolt picks its own\n",
               command.text("solution"));
  }

  int status = 0;
  for (const Problem& problem : problems) {
    options.inputs = {to_string(problem)};
    if (conv && command.integer("search") != 0) status |= tune(options);
    const Result result = measure(problem, device, command);
    if (command.integer("time") != 0) print_times(result, command);
    const auto [subject, success] = verification(result, command.base());
    if (!result.verdict.ok()) {
      fmt::print("{} FAILED: {:g} > 1 ({})\n", subject, result.verdict.error, result.verdict.fault);
      status |= exit_wrong;
    } else if (verify) {
      fmt::print("{} Verifies {}\n", subject, success);
    }
  }
  return status;
}

}  // namespace convolt::cli
