// What each operation defines, in its own file, so that the functions of problem.hpp can serve them all.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "convolt/problem.hpp"

namespace convolt {

/// May assume that `check_operation` has passed.
std::vector<Operand> operands_of(const ConvProblem& problem);
std::vector<Operand> operands_of(const GemmProblem& problem);
std::vector<Operand> operands_of(const ContractionProblem& problem);
std::vector<Operand> operands_of(const NormProblem& problem);

/// The operation's own rules. `validate` then checks each operand's view, and that no written one overlaps itself.
void check_operation(const ConvProblem& problem);
void check_operation(const GemmProblem& problem);
void check_operation(const ContractionProblem& problem);
void check_operation(const NormProblem& problem);

Work work_of(const ConvProblem& problem);
Work work_of(const GemmProblem& problem);
Work work_of(const ContractionProblem& problem);
Work work_of(const NormProblem& problem);

std::string text_of(const ConvProblem& problem);
std::string text_of(const GemmProblem& problem);
std::string text_of(const ContractionProblem& problem);
std::string text_of(const NormProblem& problem);

/// Gathers the bytes of `identity(problem)`.
class Identity {
 public:
  template <class... Fields>
  void operator()(const Fields&... fields) {
    (add(fields), ...);
  }

  std::string bytes;

 private:
  template <class T>
    requires std::is_scalar_v<T>
  void add(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
  template <class T>
  void add(const std::vector<T>& values) {
    add(static_cast<int>(values.size()));
    for (const T& value : values) add(value);
  }
  void add(const std::string& text) { bytes.append(text).push_back('\0'); }
  void add(const View& view) { (*this)(view.sizes, view.strides, view.alignment); }
  void add(const Term& term) { (*this)(term.combine, term.dtype, term.coefficient); }
  void add(const ActivationFunction& function) { (*this)(function.kind, function.low, function.high); }
  void add(const Epilogue& epilogue) { (*this)(epilogue.alpha, epilogue.terms, epilogue.activation); }
};

void identify(const ConvProblem& problem, Identity& identity);
void identify(const GemmProblem& problem, Identity& identity);
void identify(const ContractionProblem& problem, Identity& identity);
void identify(const NormProblem& problem, Identity& identity);

/// Appends the D operands. One that is laid out like the written operand may share its memory.
void append_terms(std::vector<Operand>& operands, int written, const Epilogue& epilogue, const std::vector<View>& d);

/// Bytes that reading or writing each operand once takes; a broadcast element counts once.
double bytes_of(const std::vector<Operand>& operands);

}  // namespace convolt
