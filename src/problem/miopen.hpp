// MIOpen's ways of writing a problem, translated into convolt's own lines.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "convolt/tensor.hpp"

namespace convolt::miopen {

enum class Base { conv, bnorm, fusion, gemm };

/// Whether a command, from its base on, is for an operation that convolt has, in any type.
bool is_operation(std::string_view command);

/// The command in a line, from its base on: after the word MIOpenDriver, or at the line's start.
std::optional<std::string_view> find_command(std::string_view line);

/// MIOpenDriver's arguments: a base such as `convfp16`, then flags that each take a value.
class Command {
 public:
  /// Throws InvalidArgument for an unknown flag, and for whatever convolt lacks.
  explicit Command(std::span<const std::string_view> words);

  Base base() const { return base_; }
  DataType dtype() const { return dtype_; }

  /// By its long name; the driver's default if it was not given.
  const std::string& text(std::string_view flag) const;
  std::int64_t integer(std::string_view flag) const;
  double real(std::string_view flag) const;

  /// MIOpen's logger and its driver disagree on a few flags, which `logged` sets right.
  std::vector<std::string> lines(bool logged = false) const;

  /// The flags that a base takes, one a line, with their defaults.
  std::string help() const;

 private:
  Base base_;
  DataType dtype_;
  std::map<std::string_view, std::string> values_;
};

/// Whether a line begins like a key of the find-db.
bool starts_with_key(std::string_view line);

/// Whatever follows the key, such as a record's `=solvers`, is left unread.
std::string line_of_key(std::string_view line);

}  // namespace convolt::miopen
