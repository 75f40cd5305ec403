// Problems as lines of text, the same in the CLI, workload files and logs. `to_string(problem)` prints them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "convolt/problem.hpp"

namespace convolt {

constexpr std::size_t max_line_length = 4096;  // bytes

/// For lines that give no `dtype` or `layout`.
struct TextDefaults {
  DataType dtype = DataType::f32;
  Layout layout = Layout::nhwc;
};

struct ListedProblem {
  Problem problem;
  std::string name;  // from `name=`
  int line = 0;      // the first that gave it
  int count = 1;     // how many times a log gave it
};

struct ProblemList {
  std::vector<ListedProblem> problems;
  bool from_log = false;  // of MIOpen's, whose repeats are merged
  int skipped_lines = 0;  // among MIOpen's: other operators and chatter
};

/// The valid problems of one line, one for each pass; none for a blank line or a comment. The line may also be an
/// MIOpenDriver command, logged or not, or a key of MIOpen's find-db. Throws InvalidArgument.
std::vector<ListedProblem> parse_line(std::string_view line, const TextDefaults& defaults = {});

/// The problem of a line that names its pass.
Problem parse_problem(std::string_view line, const TextDefaults& defaults = {});

/// The problems in a file's text. An error's message begins with `source` and the line's number.
ProblemList read_problems(std::string_view text, std::string_view source, const TextDefaults& defaults = {});

/// The word that `pass=` takes for this problem.
std::string_view pass_name(const Problem& problem);

}  // namespace convolt
