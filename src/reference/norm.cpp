// The definition of batch, group and instance normalisation.
#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <numbers>

#include "reference/reference.hpp"

namespace convolt::reference {
namespace {

constexpr double few_roundings = 0x1p-21;  // relative, of a short formula in f32
constexpr double long_sum = 0x1p-17;       // relative to the sum of the terms' magnitudes

Expected operator+(Expected a, Expected b) {
  return {a.value + b.value, a.slack + b.slack + few_roundings * (std::abs(a.value) + std::abs(b.value))};
}
Expected operator*(Expected a, Expected b) {
  const double value = a.value * b.value;
  return {value,
          (std::abs(a.value) + a.slack) * b.slack + std::abs(b.value) * a.slack + few_roundings * std::abs(value)};
}
/// Two close numbers have an exact difference, which is what keeps a large mean harmless.
Expected operator-(double a, Expected b) { return {a - b.value, b.slack + few_roundings * std::abs(a - b.value)}; }

void accumulate(Expected& sum, Expected term) {
  sum.value += term.value;
  sum.slack += term.slack + long_sum * std::abs(term.value);
}

/// The gradient before an activation whose input was `z`. At a kink it is PyTorch's.
double pull_back(const ActivationFunction& function, double z, double dy) {
  const auto sigmoid = [&] { return 1 / (1 + std::exp(-z)); };
  switch (function.kind) {
    case Activation::identity: break;
    case Activation::relu: return z <= 0 ? 0 : dy;
    case Activation::leaky_relu: return z > 0 ? dy : dy * function.low;
    case Activation::clamp: return z <= function.low || z >= function.high ? 0 : dy;
    case Activation::sigmoid: return dy * sigmoid() * (1 - sigmoid());
    case Activation::tanh: return dy * (1 - std::tanh(z) * std::tanh(z));
    case Activation::silu: return dy * sigmoid() * (1 + z * (1 - sigmoid()));
    case Activation::gelu:
      return dy *
             (std::erfc(-z / std::numbers::sqrt2) / 2 + z * std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi));
    case Activation::hard_swish: return z <= -3 ? 0 : z >= 3 ? dy : dy * (z / 3 + 0.5);
  }
  return dy;
}

/// Values that are each computed once, by the first thread that needs them.
template <class Value>
class Lazy {
 public:
  explicit Lazy(std::int64_t count) : entries_(count) {}

  const Value& at(std::int64_t index, auto&& compute) const {
    Entry& entry = entries_[index];
    std::call_once(entry.once, [&] { entry.value = compute(); });
    return entry.value;
  }

 private:
  struct Entry {
    std::once_flag once;
    Value value;
  };
  mutable std::vector<Entry> entries_;
};

class Norm final : public Definition {
 public:
  Norm(const NormProblem& problem, const Inputs& inputs)
      : problem_(problem),
        used_(norm_operands(problem)),
        parameters_(packed(norm_parameter_sizes(problem))),
        statistics_(packed(norm_statistic_sizes(problem))),
        moments_(statistics_.count()),
        sums_(statistics_.count()),
        count_(static_cast<double>(problem.x.count()) /
               static_cast<double>(std::max<std::int64_t>(1, statistics_.count()))) {
    for (std::size_t index = 0; index < used_.size(); ++index) inputs_[static_cast<int>(used_[index])] = &inputs[index];
  }

  double cost(int operand) const override { return used_[operand] >= NormOperand::dscale ? 8 * count_ : 32; }

  Expected evaluate(int operand, const Dims& at) const override {
    using enum NormOperand;
    switch (const NormOperand which = used_[operand]) {
      case y: return activate(problem_.activation, sum(element(at)));
      case dx: return input_gradient(at);
      case dresidual: return gradient(element(at));
      case dscale: return parameter_gradients(at).by_normalised;
      case dbias: return parameter_gradients(at).plain;
      default: return statistic(which, at);
    }
  }

 private:
  /// A block of x's coordinates.
  struct Box {
    Dims begin, end;
  };
  struct Moments {
    Expected mean, variance, inverse_deviation;
  };
  struct Sums {
    Expected plain, by_normalised;
  };
  /// What one element's outputs depend on.
  struct Element {
    double x, dy, residual, scale, bias;
    const Moments* moments;
  };

  bool grouped() const { return problem_.mode == NormMode::group; }

  double read(NormOperand which, std::int64_t offset, double otherwise = 0) const {
    const Input* input = inputs_[static_cast<int>(which)];
    return input != nullptr ? (*input)[offset] : otherwise;
  }

  Dims parameter_of(const Dims& at) const { return {at.begin() + 1, at.begin() + 1 + std::ssize(parameters_.sizes)}; }
  Dims statistic_of(const Dims& at) const {
    return grouped() ? Dims{at[0], at[1] / (problem_.x.sizes[1] / problem_.groups)} : parameter_of(at);
  }

  Box parameter_box(const Dims& parameter) const {
    Box box{Dims(problem_.x.sizes.size(), 0), problem_.x.sizes};
    for (std::size_t axis = 0; axis < parameter.size(); ++axis) {
      box.begin[axis + 1] = parameter[axis];
      box.end[axis + 1] = parameter[axis] + 1;
    }
    return box;
  }

  Box statistic_box(const Dims& statistic) const {
    if (!grouped()) return parameter_box(statistic);
    const std::int64_t width = problem_.x.sizes[1] / problem_.groups;
    Box box = parameter_box({statistic[1] * width});
    box.end[1] += width - 1;
    box.begin[0] = statistic[0];
    box.end[0] = statistic[0] + 1;
    return box;
  }

  /// Calls `visit(first, axis, length)` for each line of a box. The elements of one share their parameters and moments.
  void for_lines(const Box& box, auto&& visit) const {
    if (problem_.x.count() == 0) return;
    const std::size_t rank = box.begin.size();
    const bool by_batch = !grouped() && parameters_.sizes.size() == rank - 1;
    const std::size_t along = by_batch || rank == 2 ? 0 : rank - 1;
    const std::int64_t length = grouped() && rank == 2 ? 1 : box.end[along] - box.begin[along];
    for (Dims at = box.begin;;) {
      visit(at, along, length);
      std::size_t axis = 0;
      for (; axis < rank; ++axis) {
        if ((axis != along || length == 1) && ++at[axis] < box.end[axis]) break;
        at[axis] = box.begin[axis];
      }
      if (axis == rank) return;
    }
  }

  Cursor cursor(NormOperand which, const View& view, const Dims& at, std::size_t axis) const {
    static const Input zeros{{0}};
    const Input* input = inputs_[static_cast<int>(which)];
    return {input != nullptr ? *input : zeros, offset_of(view, at), view.strides[axis]};
  }

  Moments with_inverse(Expected mean, Expected variance) const {
    const double inverse = 1 / std::sqrt(variance.value + problem_.epsilon);
    return {mean, variance, {inverse, inverse * (few_roundings + variance.slack * inverse * inverse / 2)}};
  }

  Moments measure(const Box& box) const {
    const auto average = [&](auto&& term) {
      double total = 0;
      for_lines(box, [&](const Dims& at, std::size_t axis, std::int64_t length) {
        Cursor x = cursor(NormOperand::x, problem_.x, at, axis);
        while (length-- > 0) total += term(x.next());
      });
      return total / count_;
    };
    const double mean = average([](double x) { return x; });
    const double variance = average([&](double x) { return (x - mean) * (x - mean); });
    const double rounding = few_roundings * std::abs(mean);
    return with_inverse({mean, rounding + long_sum * std::sqrt(variance)},
                        {variance, long_sum * variance + rounding * (rounding + std::sqrt(variance))});
  }

  const Moments& moments(const Dims& statistic) const {
    const std::int64_t index = offset_of(statistics_, statistic);
    return moments_.at(index, [&]() -> Moments {
      using enum NormOperand;
      if (problem_.pass == NormPass::train) return measure(statistic_box(statistic));
      if (problem_.pass == NormPass::backward) return {{read(mean, index)}, {}, {read(inverse_deviation, index)}};
      return with_inverse({read(running_mean, index)}, {read(running_variance, index)});
    });
  }

  Element element(const Dims& at) const {
    using enum NormOperand;
    const std::int64_t parameter = offset_of(parameters_, parameter_of(at));
    return {.x = read(x, offset_of(problem_.x, at)),
            .dy = read(dy, offset_of(problem_.y, at)),
            .residual = read(residual, offset_of(residual_view(), at)),
            .scale = read(scale, parameter, 1),
            .bias = read(bias, parameter),
            .moments = &moments(statistic_of(at))};
  }

  const View& residual_view() const {
    return inputs_[static_cast<int>(NormOperand::residual)] != nullptr ? *problem_.residual : problem_.x;
  }

  static Expected normalised(const Element& e) { return (e.x - e.moments->mean) * e.moments->inverse_deviation; }
  static Expected sum(const Element& e) {
    return normalised(e) * Expected{e.scale} + Expected{e.bias} + Expected{e.residual};
  }

  /// Within its slack of a kink, the activation's input may fall on either side.
  Expected gradient(const Element& e) const {
    if (problem_.activation.kind == Activation::identity) return {e.dy};
    const Expected z = sum(e);
    const auto at = [&](double shift) { return pull_back(problem_.activation, z.value + shift, e.dy); };
    const double value = at(0);
    if (!std::isfinite(z.value)) return {value, 8 * few_roundings * std::abs(e.dy)};
    const double swing = std::max(std::abs(at(-z.slack) - value), std::abs(at(z.slack) - value));
    return {value, swing + 8 * few_roundings * std::abs(e.dy)};
  }

  Sums add_up(const Box& box, bool scaled) const {
    Sums sums;
    for_lines(box, [&](const Dims& at, std::size_t axis, std::int64_t length) {
      Element e = element(at);
      Cursor x = cursor(NormOperand::x, problem_.x, at, axis);
      Cursor dy = cursor(NormOperand::dy, problem_.y, at, axis);
      Cursor residual = cursor(NormOperand::residual, residual_view(), at, axis);
      while (length-- > 0) {
        e = {x.next(), dy.next(), residual.next(), e.scale, e.bias, e.moments};
        const Expected term = scaled ? gradient(e) * Expected{e.scale} : gradient(e);
        accumulate(sums.plain, term);
        accumulate(sums.by_normalised, term * normalised(e));
      }
    });
    return sums;
  }

  Sums parameter_gradients(const Dims& parameter) const { return add_up(parameter_box(parameter), false); }

  Expected input_gradient(const Dims& at) const {
    const Element e = element(at);
    Expected value = gradient(e) * Expected{e.scale};
    if (problem_.pass == NormPass::backward) {
      const Dims statistic = statistic_of(at);
      const Sums& sums =
          sums_.at(offset_of(statistics_, statistic), [&] { return add_up(statistic_box(statistic), true); });
      value = value + (sums.plain + normalised(e) * sums.by_normalised) * Expected{-1 / count_};
    }
    return value * e.moments->inverse_deviation;
  }

  Expected statistic(NormOperand which, const Dims& at) const {
    const bool running = which == NormOperand::running_mean || which == NormOperand::running_variance;
    const double old = running ? read(which, offset_of(statistics_, at)) : 0;
    if (count_ == 0) return {old};
    const Moments& found = moments(at);
    if (!running) return which == NormOperand::mean ? found.mean : found.inverse_deviation;
    const Expected unbiased = found.variance * Expected{count_ > 1 ? count_ / (count_ - 1) : 1};
    return Expected{old} * Expected{1 - problem_.momentum} +
           (which == NormOperand::running_mean ? found.mean : unbiased) * Expected{problem_.momentum};
  }

  const NormProblem& problem_;
  std::vector<NormOperand> used_;
  std::array<const Input*, enumerators(NormOperand{}).size()> inputs_{};
  View parameters_;
  View statistics_;
  Lazy<Moments> moments_;
  Lazy<Sums> sums_;
  double count_;  // elements of one statistic
};

}  // namespace

std::unique_ptr<Definition> define(const NormProblem& problem, const Inputs& inputs, bool /*exact*/) {
  return std::make_unique<Norm>(problem, inputs);
}

Range range_of(const NormProblem& problem, int operand) {
  switch (norm_operands(problem)[operand]) {
    case NormOperand::running_variance:
    case NormOperand::inverse_deviation: return {.low = 0.5, .high = 2};
    case NormOperand::x:
    case NormOperand::dy: return {.low = -1, .high = 3};  // so that no mean is near 0
    default: return {};
  }
}

}  // namespace convolt::reference
