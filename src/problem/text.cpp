// Reads lines and files of problems.
#include "convolt/text.hpp"

#include <istream>

#include "problem/checks.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

std::vector<Problem> read_operation(Words& words, const TextDefaults& line) {
  const std::string& operation = words.first();
  parse_choice("operation", operation,
               spelled("conv", "conv_transpose", "einsum", "batchnorm", "groupnorm", "instancenorm"));
  if (operation.starts_with("conv")) return read_conv(words, line);
  return operation == "einsum" ? read_einsum(words, line) : read_norm(words, line);
}

}  // namespace

std::vector<ListedProblem> parse_line(std::string_view line, const TextDefaults& defaults) {
  if (line.size() > max_line_length) refuse("line: is longer than the limit, {} bytes", max_line_length);
  Words words(line.substr(0, line.find('#')));
  if (words.first().empty()) return {};
  const std::string name = words.find("name").value_or("");
  std::vector<ListedProblem> listed;
  const TextDefaults own{words.choice("dtype", defaults.dtype), words.choice("layout", defaults.layout)};
  for (Problem& problem : read_operation(words, own)) listed.push_back({std::move(problem), name});
  words.finish();
  for (const ListedProblem& one : listed) validate(one.problem);
  return listed;
}

Problem parse_problem(std::string_view line, const TextDefaults& defaults) {
  std::vector<ListedProblem> listed = parse_line(line, defaults);
  if (listed.size() != 1) refuse("`{}`: gives {} problems, but one is needed; name its pass", line, listed.size());
  return std::move(listed[0].problem);
}

ProblemList read_problems(std::istream& text, std::string_view source, const TextDefaults& defaults) {
  ProblemList list;
  int number = 0;
  for (std::string line; std::getline(text, line);) {
    ++number;
    try {
      for (ListedProblem& listed : parse_line(line, defaults)) {
        listed.line = number;
        list.problems.push_back(std::move(listed));
      }
    } catch (const InvalidArgument& error) {
      refuse("{}:{}: {}", source, number, error.what());
    }
  }
  return list;
}

std::string_view pass_name(const Problem& problem) {
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) return name_of(conv->pass);
  if (const auto* norm = std::get_if<NormProblem>(&problem)) return name_of(norm->pass);
  return "fwd";
}

}  // namespace convolt
