// Reads the problems of a command line, and plans their candidates in parallel.
#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <sstream>

#include "problem/checks.hpp"
#include "problem/words.hpp"
#include "runtime/backend.hpp"
#include "runtime/parallel.hpp"
#include "select/fields.hpp"

namespace convolt::cli {
namespace {

template <Named Enum>
std::vector<Enum> parse_names(std::string_view key, std::string_view list) {
  std::vector<Enum> values;
  for (const std::string_view name : split(list, ",")) values.push_back(parse_name<Enum>(key, name));
  return values;
}

bool names_files(const std::vector<std::string>& inputs) {
  const std::string& first = inputs.front();
  std::error_code ignored;
  const bool like_path =
      first.find_first_of("./") != std::string::npos && first.find_first_of("= ") == std::string::npos;
  const bool words_follow = inputs.size() > 1 && inputs[1].contains('=');
  return first == "-" || like_path || (!words_follow && std::filesystem::exists(first, ignored));
}

std::string contents_of(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path);
  if (!file) refuse("{}: cannot be opened: {}", path, std::generic_category().message(errno));
  if (std::filesystem::is_directory(path)) refuse("{}: is a folder, but must be a file of problems", path);
  std::ostringstream text;
  text << (path == "-" ? std::cin : file).rdbuf();
  return text.str();
}

/// Reads one source in each type and layout. A line that names its own appears once.
void add_variants(ProblemList& all, const Options& options, const std::function<ProblemList(TextDefaults)>& read) {
  const auto start = std::ssize(all.problems);
  std::set<std::pair<int, std::string>> seen;
  int skipped_lines = 0;
  for (const DataType dtype : parse_names<DataType>("--dtype", options.dtypes)) {
    for (const Layout layout : parse_names<Layout>("--layout", options.layouts)) {
      ProblemList list = read({dtype, layout});
      skipped_lines = list.skipped_lines;
      all.from_log |= list.from_log;
      for (ListedProblem& listed : list.problems) {
        if (seen.emplace(listed.line, identity(listed.problem)).second) all.problems.push_back(std::move(listed));
      }
    }
  }
  all.skipped_lines += skipped_lines;
  std::ranges::stable_sort(all.problems.begin() + start, all.problems.end(), {}, &ListedProblem::line);
}

Selection selection_of(const Options& options, int each_family) {
  Selection selection{options.algorithms, candidate_count(options, each_family), options.workspace};
  for (const std::string_view family : split(options.families, ",")) selection.algorithms.emplace_back(family);
  for (const std::string& text : selection.algorithms) parse_algorithm(text);
  return selection;
}

std::string refusals_text(const Problem& problem, const Chip& chip) {
  std::string text = "the families asked for have no candidate";
  for (const Refusal& refusal : rank(problem, chip).refusals) {
    text += fmt::format("; {}: {}", refusal.family, refusal.rule.text());
  }
  return text;
}

}  // namespace

Device device_of(const Options& options) {
  return options.device.empty() ? best_device() : parse_device(options.device);
}

Chip chip_of(const Options& options) {
  return options.arch.empty() ? backend(device_of(options)).chip() : typical_chip(parse_target(options.arch));
}

ProblemList problems_of(const Options& options) {
  ProblemList all;
  if (names_files(options.inputs)) {
    for (const std::string& path : options.inputs) {
      add_variants(all, options, [&, contents = contents_of(path)](TextDefaults defaults) {
        return read_problems(contents, path, defaults);
      });
    }
  } else {
    std::string line;
    for (const std::string& word : options.inputs) line += word + ' ';
    add_variants(all, options, [&](TextDefaults defaults) { return ProblemList{parse_line(line, defaults)}; });
  }
  if (all.skipped_lines > 0) fmt::print(stderr, "convolt: skipped {} lines that hold no problem\n", all.skipped_lines);
  if (all.problems.empty()) refuse("{}: holds no problem", options.inputs.front());

  const auto passes = split(options.passes, ",");
  for (const std::string_view pass : passes) {
    if (!from_name<Pass>(pass) && !from_name<NormPass>(pass)) refuse("--pass: has `{}`, which names no pass", pass);
  }
  std::erase_if(all.problems, [&](const ListedProblem& listed) {
    return !passes.empty() && !std::ranges::contains(passes, pass_name(listed.problem));
  });
  if (all.problems.empty())
    refuse("--pass: is {}, but no problem has that pass; pass= on a line sets it", options.passes);
  return all;
}

int candidate_count(const Options& options, int otherwise) {
  if (options.candidates.empty()) return otherwise;
  if (options.candidates == "all") return Selection::all;
  const std::int64_t count = parse_integer("--candidates", options.candidates);
  if (count < 1) refuse("--candidates: is {}, but must be at least 1, or all", count);
  return static_cast<int>(std::min<std::int64_t>(count, Selection::all));
}

Workload plan_workload(const Options& options, const Chip& chip, int each_family) {
  const Selection selection = selection_of(options, each_family);
  const CheckOptions check{.data = parse_name<Data>("--data", options.data),
                           .seed = options.seed,
                           .effort = options.effort * CheckOptions().effort,
                           .in_place = options.in_place,
                           .non_finite = options.non_finite};
  if (std::isnan(options.effort)) refuse("--effort: is nan, but must be a number");
  const ProblemList list = problems_of(options);
  const std::vector<ListedProblem>& problems = list.problems;
  const auto reads_non_finite = [&](const ListedProblem& listed) {
    const std::vector<Operand> all = operands(listed.problem);
    return options.non_finite < std::ssize(all) && all[options.non_finite].access != Access::write;
  };
  if (options.non_finite >= 0 && std::ranges::none_of(problems, reads_non_finite))
    refuse("--non-finite: is {}, but no problem reads an operand with that index", options.non_finite);
  std::vector<std::vector<Choice>> choices(problems.size());
  std::vector<std::string> errors(problems.size());
  parallel_for(problems.size(), [&](std::size_t index) {
    try {
      choices[index] = select_choices(problems[index].problem, chip, selection);
    } catch (const std::exception& error) {
      errors[index] = error.what();
    }
  });

  const std::vector<bool> dropped = limit_kernels(choices, options.kernels);
  Workload workload{.from_log = list.from_log};
  for (std::size_t index = 0; index < problems.size(); ++index) {
    const Problem& problem = problems[index].problem;
    if (dropped[index]) {
      ++workload.skipped;
      continue;
    }
    if (choices[index].empty()) {
      const bool failed = selection.algorithms.empty();
      ++(failed ? workload.failed : workload.skipped);
      fmt::print(stderr, "{} {}: {}\n", failed ? "FAILED" : "skipped", to_string(problem),
                 errors[index].empty() ? refusals_text(problem, chip) : errors[index]);
      continue;
    }
    workload.problems.push_back(problems[index]);
    workload.jobs.push_back({problem, std::move(choices[index]), check});
  }
  if (workload.jobs.empty()) refuse("no problem has a candidate");
  return workload;
}

}  // namespace convolt::cli
