// The definition of each operation, in double precision and one output at a time. For checking only.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "convolt/problem.hpp"

namespace convolt::reference {

/// What an operand's memory holds before the run: `values`, repeated without end. A short pattern thus stands for a
/// tensor of any size.
struct Input {
  std::vector<float> values;

  double operator[](std::int64_t offset) const { return values[offset % std::ssize(values)]; }
};

/// One for each of `operands(problem)`.
using Inputs = std::vector<Input>;

/// Visits an input at `offset`, `offset + stride` and so on, with no division on the way.
class Cursor {
 public:
  Cursor(const Input& input, std::int64_t offset, std::int64_t stride)
      : values_(input.values.data()),
        period_(std::ssize(input.values)),
        at_(offset % period_),
        step_(stride % period_) {
    if (step_ < 0) step_ += period_;
  }

  double next() {
    const double value = values_[at_];
    at_ += at_ + step_ < period_ ? step_ : step_ - period_;
    return value;
  }

 private:
  const float* values_;
  std::int64_t period_, at_, step_;
};

/// An output before it is rounded to its type. A result is right if it is the rounding of a number within `slack`.
struct Expected {
  double value = 0;
  double slack = 0;  // what arithmetic in f32, in any order, may lose
};

/// A problem's outputs. Called from many threads at once.
class Definition {
 public:
  virtual ~Definition() = default;

  /// Roughly, the multiplications that one output takes.
  virtual double cost(int operand) const = 0;
  virtual Expected evaluate(int operand, const Dims& coordinates) const = 0;

  /// The coordinates of an operand's outputs. By default its view, and then `offset` needs no override.
  virtual View space(int /*operand*/, const View& view) const { return view; }
  /// Where an output lies, given its offset in `space`; negative if it is not stored.
  virtual std::int64_t offset(int /*operand*/, const Dims& /*coordinates*/, std::int64_t in_space) const {
    return in_space;
  }
};

/// The problem and the inputs outlive the result. `exact` says that the inputs are small integers.
std::unique_ptr<Definition> define(const ConvProblem& problem, const Inputs& inputs, bool exact);
std::unique_ptr<Definition> define(const GemmProblem& problem, const Inputs& inputs, bool exact);
std::unique_ptr<Definition> define(const ContractionProblem& problem, const Inputs& inputs, bool exact);
std::unique_ptr<Definition> define(const NormProblem& problem, const Inputs& inputs, bool exact);

/// The values that make sense for an operand, such as positive ones for a variance.
struct Range {
  float low = -2;
  float high = 2;
};
Range range_of(const NormProblem& problem, int operand);

/// Applies an activation, and widens the slack by what it may add.
Expected activate(const ActivationFunction& function, Expected input);

/// The offset of an element, in elements.
std::int64_t offset_of(const View& view, const Dims& coordinates);

}  // namespace convolt::reference
