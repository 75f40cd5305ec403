// A normalisation's operands, rules and least work.
#include "problem/norm.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "convolt/error.hpp"

namespace convolt {
namespace {

Operand operand_of(const NormProblem& problem, NormOperand which) {
  const std::string name(name_of(which));
  const auto tensor = [&](Access access, const View& view) { return Operand{name, access, problem.dtype, view}; };
  const auto vector = [&](Access access, DataType dtype, Dims sizes) {
    View view = packed(std::move(sizes));
    view.alignment = size_of(dtype);
    return Operand{name, access, dtype, std::move(view)};
  };
  const bool trains = problem.pass == NormPass::train;
  using enum NormOperand;
  switch (which) {
    case x: return tensor(Access::read, problem.x);
    case y: return tensor(Access::write, problem.y);
    case dy: return tensor(Access::read, problem.y);
    case dx: return tensor(Access::write, *problem.dx);
    case residual: return tensor(Access::read, *problem.residual);
    case dresidual: return tensor(Access::write, *problem.dresidual);
    case scale:
    case bias: return vector(Access::read, problem.parameter_dtype, norm_parameter_sizes(problem));
    case running_mean:
    case running_variance:
      return vector(trains ? Access::update : Access::read, problem.running_dtype, norm_statistic_sizes(problem));
    case mean:
    case inverse_deviation:
      return vector(trains ? Access::write : Access::read, problem.saved_dtype, norm_statistic_sizes(problem));
    case dscale:
    case dbias: break;
  }
  return vector(Access::write, problem.parameter_dtype, norm_parameter_sizes(problem));
}

template <class... Values>
void require(bool holds, fmt::format_string<Values...> message, Values&&... values) {
  if (!holds) throw InvalidArgument(fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace

std::vector<NormOperand> norm_operands(const NormProblem& problem) {
  const bool backward = is_backward(problem.pass);
  const bool computes_sum = !backward || problem.activation.kind != Activation::identity;
  const bool trains = problem.pass == NormPass::train;
  const bool running = trains ? problem.updates_running : problem.pass != NormPass::backward;
  const bool saved = trains ? problem.saves_statistics : problem.pass == NormPass::backward;
  using enum NormOperand;
  const std::pair<NormOperand, bool> all[] = {{x, true},
                                              {y, !backward},
                                              {dy, backward},
                                              {dx, backward && problem.dx},
                                              {residual, computes_sum && problem.residual},
                                              {dresidual, backward && problem.dresidual},
                                              {scale, problem.has_scale},
                                              {bias, computes_sum && problem.has_bias},
                                              {running_mean, running},
                                              {running_variance, running},
                                              {mean, saved},
                                              {inverse_deviation, saved},
                                              {dscale, backward && problem.has_dscale},
                                              {dbias, backward && problem.has_dbias}};
  std::vector<NormOperand> used;
  for (const auto& [operand, present] : all) {
    if (present) used.push_back(operand);
  }
  return used;
}

Dims norm_parameter_sizes(const NormProblem& problem) {
  const Dims& sizes = problem.x.sizes;
  require(sizes.size() >= 2 && sizes.size() <= 5, "x: has {} axes, but a normalisation takes 2 to 5", sizes.size());
  return {sizes.begin() + 1, problem.mode == NormMode::per_activation ? sizes.end() : sizes.begin() + 2};
}

Dims norm_statistic_sizes(const NormProblem& problem) {
  const Dims parameters = norm_parameter_sizes(problem);
  return problem.mode == NormMode::group ? Dims{problem.x.sizes[0], problem.groups} : parameters;
}

std::vector<Operand> operands(const NormProblem& problem) {
  const std::vector<NormOperand> used = norm_operands(problem);
  const auto index_of = [&](NormOperand wanted) {
    const auto found = std::ranges::find(used, wanted);
    return found == used.end() ? -1 : static_cast<int>(found - used.begin());
  };
  std::vector<Operand> result;
  for (const NormOperand which : used) {
    result.push_back(operand_of(problem, which));
    if (which == NormOperand::x || which == NormOperand::residual) result.back().may_be = index_of(NormOperand::y);
    if (which == NormOperand::dy) result.back().may_be = index_of(NormOperand::dx);
  }
  return result;
}

void validate(const NormProblem& problem) {
  const std::int64_t channels = norm_parameter_sizes(problem)[0];
  if (problem.mode == NormMode::group) {
    require(problem.groups > 0 && channels % problem.groups == 0,
            "groups: is {}, but must be positive and divide the {} channels", problem.groups, channels);
    require(problem.pass == NormPass::train || problem.pass == NormPass::backward,
            "pass: is {}, but group norm has no running statistics: use train or bwd", name_of(problem.pass));
    require(problem.pass != NormPass::train || !problem.updates_running,
            "updates_running: is set, but group norm has no running statistics");
  } else {
    require(problem.groups == 1, "groups: is {}, but {} batch norm has none", problem.groups, name_of(problem.mode));
  }
  require(problem.epsilon >= 0 && std::isfinite(problem.epsilon), "epsilon: is {}, but must be finite and at least 0",
          problem.epsilon);
  require(std::isfinite(problem.momentum), "momentum: is {}, but must be finite", problem.momentum);
  require(!is_backward(problem.pass) || problem.dx || problem.dresidual || problem.has_dscale || problem.has_dbias,
          "pass: is {}, but none of dx, dresidual, dscale and dbias is asked for", name_of(problem.pass));
  for (const NormOperand which : norm_operands(problem)) {
    if (which > NormOperand::dresidual) break;
    const Dims sizes = operand_of(problem, which).view.sizes;
    require(sizes == problem.x.sizes, "{}: has sizes {}, but must have those of x, {}", name_of(which),
            fmt::join(sizes, "x"), fmt::join(problem.x.sizes, "x"));
  }
}

Work work(const NormProblem& problem) {
  Work least;
  for (const Operand& operand : operands(problem)) {
    least.bytes += static_cast<double>(std::min(operand.view.count(), operand.view.span()) * size_of(operand.dtype));
  }
  return least;
}

}  // namespace convolt
