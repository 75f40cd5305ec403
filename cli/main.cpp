// Reads the command line, and turns errors into messages and exit statuses.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "commands.hpp"

namespace convolt::cli {
namespace {

CLI::App* add_command(CLI::App& app, Options& options, const char* name, const char* description) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("problems", options.inputs, "A problem's words, or files of problems; - is standard input")
      ->required();
  command->add_option("--device", options.device, "cuda[:N], hip[:N], cpu or sim:ARCH (default: the best there is)");
  command->add_option("--dtype", options.dtypes, "f32, tf32, f16, bf16, or a list; for lines that give none");
  command->add_option("--layout", options.layouts, "nhwc, nchw, or both; for lines that give none");
  command->add_option("--pass", options.passes, "Only these passes, such as fwd,wrw");
  command->add_flag("--json", options.json, "Print one JSON object a line");
  return command;
}

void add_selection(CLI::App* command, Options& options) {
  command->add_option("--algorithm", options.algorithms, "A family and any of its fields, such as \"patch rows=4\"")
      ->allow_extra_args(false);
  command->add_option("--family", options.families, "Only these families, such as gemm,patch");
  command->add_option("--candidates,--top", options.candidates, "The best N of each family, or all");
  command->add_flag_callback("--all", [&] { options.candidates = "all"; }, "Every candidate");
}

void add_checking(CLI::App* command, Options& options) {
  command->add_option("--data", options.data, "real (the default), or integer for a comparison of every bit");
  command->add_option("--seed", options.seed, "Of the data, and of the outputs that are sampled");
  command->add_option("--effort", options.effort, "Compare this many times as many outputs")
      ->check(CLI::Range(0.0, 1e6));
  command->add_option("--samples", options.samples, "Of each time (default: 5)")->check(CLI::Range(1, 100000));
  command->add_flag("--quiet", options.quiet, "Print only failures and the summary");
}

int dispatch(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (is_driver_call(arguments[0], words)) return miopen_driver(words);
  Options options;
  CLI::App app("Checks, times, explains and tunes convolutions, contractions and normalisations.", "convolt");
  app.footer(
      "MIOpenDriver's commands work too: conv, convfp16, convbfp16, bnorm*, CBAInfer* and gemm*.\n\nExample: convolt "
      "run conv n=32 c=64 k=64 input=56x56 filter=3x3 pad=1 --dtype bf16");
  app.set_version_flag("--version", "convolt " CONVOLT_VERSION);
  app.require_subcommand(1);
  CLI::App* running = add_command(app, options, "run", "Check against the reference, and time");
  CLI::App* explaining = add_command(app, options, "explain", "Rank the candidates, and say why others were refused");
  CLI::App* tuning = add_command(app, options, "tune", "Time the candidates, and record the best for later runs");
  CLI::App* compiling = add_command(app, options, "compile", "Fill the kernel cache");
  app.add_subcommand("devices", "List the devices")->add_flag("--json", options.json, "Print one JSON object a line");
  CLI::App* featuring = app.add_subcommand("features", "Answer the ranker's training, from standard input");
  for (CLI::App* command : {running, tuning, compiling}) add_selection(command, options);
  for (CLI::App* command : {running, tuning}) add_checking(command, options);
  for (CLI::App* command : {explaining, compiling}) {
    command->add_option("--arch", options.arch, "Plan for a target such as sm_90, with no device")
        ->excludes("--device");
  }
  for (CLI::App* command : {running, explaining, compiling}) {
    command->add_option("--workspace", options.workspace, "Its limit in bytes")
        ->check(CLI::Range(std::int64_t{0}, INT64_MAX));
  }
  compiling->add_option("--output", options.output, "Also write each kernel to this folder, as .cubin or .hsaco");
  compiling->add_option("--pack", options.pack, "Also write all the kernels to this file, for CONVOLT_PACK");
  for (CLI::App* command : {tuning, compiling}) {
    command
        ->add_option("--kernels", options.kernels, "Only candidates that need no more than the N most useful kernels")
        ->check(CLI::PositiveNumber);
  }
  running->add_flag("--in-place", options.in_place, "Let an input share the output's memory, where one may");
  running->add_option("--non-finite", options.non_finite, "Put a NaN and infinities in the operand with this index");
  running->add_flag("--no-time", options.no_time, "Only check");
  tuning->add_flag("--no-record", options.no_record, "Only measure");
  explaining->add_option("--candidates,--top", options.candidates, "How many to list, or all");
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : exit_bad_input;
  }
  if (running->parsed()) return run(options);
  if (tuning->parsed()) return tune(options);
  if (featuring->parsed()) return print_features();
  if (explaining->parsed()) return explain(options);
  return compiling->parsed() ? compile(options) : list_devices(options);
}

}  // namespace
}  // namespace convolt::cli

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  return convolt::cli::dispatch(count, arguments);
} catch (const std::exception& error) {
  std::fprintf(stderr, "convolt: %s\n", error.what());
  return convolt::cli::exit_bad_input;
}
