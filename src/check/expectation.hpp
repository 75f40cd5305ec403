// The host's half of a check: what a problem's inputs hold, and what its outputs must then be.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "convolt/problem.hpp"
#include "reference/reference.hpp"

namespace convolt {

/// Sums of small integers are exact in any order, so every bit of the result is known; but they hide lost precision.
enum class Data { real, integer };
constexpr auto enumerators(Data) { return spelled("real", "integer"); }

struct CheckOptions {
  Data data = Data::real;
  std::uint64_t seed = 1;
  double effort = 2e7;    // multiplications that the reference may spend; a problem that takes more is sampled
  bool in_place = false;  // an input that may share the output's memory does so
  int non_finite = -1;    // an operand that gets a NaN and both infinities
};

struct Verdict {
  std::string fault;          // empty if all is well
  double error = 0;           // the largest, as a share of what is allowed
  std::int64_t compared = 0;  // outputs compared with the reference
  std::uint64_t digest = 0;   // of the bits that were read back

  bool ok() const { return fault.empty(); }
};

/// Needs no device, and serves every candidate of its problem.
class Expectation {
 public:
  Expectation(const Problem& problem, const CheckOptions& options);

  const std::vector<Operand>& operands() const { return operands_; }
  /// The operand whose memory this one uses: itself, unless it runs in place.
  int home(int operand) const { return homes_[operand]; }
  /// The bytes that, repeated, fill an operand before a run.
  const std::vector<std::byte>& pattern(int operand) const { return patterns_[operand]; }

  /// Copies part of an operand to the host, from an offset in bytes.
  using Reader = std::function<void(int operand, std::int64_t offset, std::span<std::byte> destination)>;
  Verdict judge(const Reader& read) const;

 private:
  struct Sample {
    std::int64_t offset = 0;
    std::int64_t index = 0;  // among the outputs, in the order of memory
    bool evaluated = false;  // the others need only have been written
    reference::Expected expected;
  };
  struct Output {
    int operand = 0;
    View space;
    bool complete = false;        // every element is a sample, so whatever lies between them must not change
    std::vector<Sample> samples;  // by offset
  };

  Output sample(int operand, const reference::Definition& definition, const CheckOptions& options) const;
  void judge(const Output& output, const Reader& read, Verdict& verdict) const;

  std::vector<Operand> operands_;
  std::vector<int> homes_;
  std::vector<std::vector<std::byte>> patterns_;
  std::vector<Output> outputs_;
  bool finite_;
};

}  // namespace convolt
