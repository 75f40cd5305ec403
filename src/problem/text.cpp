// Reads lines and files of problems.
#include "convolt/text.hpp"

#include <algorithm>
#include <map>

#include "problem/checks.hpp"
#include "problem/miopen.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

constexpr auto operations = spelled("conv", "conv_transpose", "einsum", "batchnorm", "groupnorm", "instancenorm");

std::vector<Problem> read_operation(Words& words, const TextDefaults& line) {
  const std::string_view operation = operations[parse_choice("operation", words.first(), operations)];
  if (operation.starts_with("conv")) return read_conv(words, line);
  return operation == "einsum" ? read_einsum(words, line) : read_norm(words, line);
}

bool is_own_line(std::string_view line) {
  const auto words = split(line.substr(0, max_line_length));
  return words.size() > 1 && std::ranges::contains(operations, lower_case(words[0])) && words[1].contains('=');
}

/// What a line holds.
struct Line {
  enum class Kind { blank, other, own, driver_command, key };

  Kind kind = Kind::other;
  std::string_view text;  // without a log's prefix
  bool logged = false;
};

Line classify(std::string_view line) {
  const std::size_t start = line.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos || line[start] == '#') return {Line::Kind::blank};
  line.remove_prefix(start);
  if (is_own_line(line)) return {Line::Kind::own, line};
  if (const auto command = miopen::find_command(line)) {
    return {Line::Kind::driver_command, *command, line.substr(0, command->data() - line.data()).contains("Command [")};
  }
  return {miopen::starts_with_key(line) ? Line::Kind::key : Line::Kind::other, line};
}

void add_own_line(std::vector<ListedProblem>& listed, std::string_view line, const TextDefaults& defaults) {
  Words words(line.substr(0, line.find('#')));
  const std::string name = words.find("name").value_or("");
  const TextDefaults own{words.choice("dtype", defaults.dtype), words.choice("layout", defaults.layout)};
  std::vector<Problem> problems = read_operation(words, own);
  words.finish();
  for (Problem& problem : problems) {
    validate(problem);
    listed.push_back({std::move(problem), name});
  }
}

std::vector<ListedProblem> problems_of(const Line& line, const TextDefaults& defaults) {
  if (line.text.size() > max_line_length) refuse("line: is longer than the limit, {} bytes", max_line_length);
  std::vector<ListedProblem> listed;
  if (line.kind == Line::Kind::driver_command) {
    for (const std::string& own : miopen::Command(split(line.text)).lines(line.logged)) add_own_line(listed, own, {});
  } else if (line.kind == Line::Kind::key) {
    add_own_line(listed, miopen::line_of_key(line.text), {});
  } else if (line.kind != Line::Kind::blank) {
    add_own_line(listed, line.text, defaults);
  }
  return listed;
}

/// Text that was copied from a web page has no-break spaces.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view no_break = "\xc2\xa0";
  std::string plain(text);
  for (auto at = plain.find(no_break); at != std::string::npos; at = plain.find(no_break, at))
    plain.replace(at, 2, "  ");
  return plain;
}

/// A line ends at LF, CR LF or CR.
std::vector<Line> lines_of(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  std::vector<Line> lines;
  while (!text.empty()) {
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    lines.push_back(classify(text.substr(0, end)));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

/// Gathers a file's problems. A command that comes again, or in a log a problem, only adds to a count.
class Gatherer {
 public:
  void add(const Line& line, int number, const TextDefaults& defaults) {
    std::vector<std::size_t> unshared;
    std::vector<std::size_t>& places =
        line.kind == Line::Kind::driver_command ? commands_[{line.text, line.logged}] : unshared;
    if (places.empty()) {
      for (ListedProblem& listed : problems_of(line, defaults)) {
        std::size_t place = list.problems.size();
        if (line.logged) place = logged_.try_emplace(identity(listed.problem), place).first->second;
        if (place == list.problems.size()) list.problems.push_back({std::move(listed.problem), listed.name, number, 0});
        places.push_back(place);
      }
    }
    for (const std::size_t place : places) list.from_log |= ++list.problems[place].count > 1 || line.logged;
  }

  ProblemList list;

 private:
  std::map<std::pair<std::string_view, bool>, std::vector<std::size_t>> commands_;
  std::map<std::string, std::size_t> logged_;
};

}  // namespace

std::vector<ListedProblem> parse_line(std::string_view line, const TextDefaults& defaults) {
  return problems_of(classify(with_plain_spaces(line)), defaults);
}

Problem parse_problem(std::string_view line, const TextDefaults& defaults) {
  std::vector<ListedProblem> listed = parse_line(line, defaults);
  if (listed.size() != 1) refuse("`{}`: gives {} problems, but one is needed; name its pass", line, listed.size());
  return std::move(listed[0].problem);
}

ProblemList read_problems(std::string_view text, std::string_view source, const TextDefaults& defaults) {
  if (text.substr(0, 8).contains('\0')) {
    refuse("{}:1: has NUL bytes, as UTF-16 and binary files do, but must be text in UTF-8", source);
  }
  const std::string plain = with_plain_spaces(text);
  const std::vector<Line> lines = lines_of(plain);
  const bool has_chatter =
      std::ranges::any_of(lines, [](const Line& line) { return line.kind >= Line::Kind::driver_command; });
  Gatherer gatherer;
  for (int number = 1; const Line& line : lines) {
    try {
      const bool foreign = line.kind == Line::Kind::driver_command && !miopen::is_operation(line.text);
      if (foreign || (has_chatter && line.kind == Line::Kind::other)) {
        ++gatherer.list.skipped_lines;
      } else {
        gatherer.add(line, number, defaults);
      }
    } catch (const InvalidArgument& error) {
      refuse("{}:{}: {}", source, number, error.what());
    }
    ++number;
  }
  return std::move(gatherer.list);
}

std::string_view pass_name(const Problem& problem) {
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) return name_of(conv->pass);
  if (const auto* norm = std::get_if<NormProblem>(&problem)) return name_of(norm->pass);
  return "fwd";
}

}  // namespace convolt
