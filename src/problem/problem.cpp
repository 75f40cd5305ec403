// Answers for any problem, from those of its operation.
#include "convolt/problem.hpp"

#include <algorithm>

#include "problem/checks.hpp"
#include "problem/operation.hpp"

namespace convolt {

std::vector<Operand> operands(const Problem& problem) {
  return std::visit([](const auto& one) { return operands_of(one); }, problem);
}

void validate(const Problem& problem) {
  std::visit([](const auto& one) { check_operation(one); }, problem);
  for (const Operand& operand : operands(problem)) {
    check_view(operand.name, operand.view, operand.dtype);
    if (operand.access != Access::read) check_distinct(operand.name, operand.view);
  }
}

Work work(const Problem& problem) {
  return std::visit([](const auto& one) { return work_of(one); }, problem);
}

std::string to_string(const Problem& problem) {
  return std::visit([](const auto& one) { return text_of(one); }, problem);
}

std::string identity(const Problem& problem) {
  Identity identity;
  identity.bytes.reserve(512);
  identity(problem.index());
  std::visit([&](const auto& one) { identify(one, identity); }, problem);
  return std::move(identity.bytes);
}

void append_terms(std::vector<Operand>& operands, int written, const Epilogue& epilogue, const std::vector<View>& d) {
  for (std::size_t term = 0; term < d.size(); ++term) {
    operands.push_back({"d" + std::to_string(term), Access::read, epilogue.terms[term].dtype, d[term], written});
  }
}

double bytes_of(const std::vector<Operand>& operands) {
  double bytes = 0;
  for (const Operand& operand : operands) {
    bytes += static_cast<double>(std::min(operand.view.count(), operand.view.span()) * size_of(operand.dtype));
  }
  return bytes;
}

}  // namespace convolt
