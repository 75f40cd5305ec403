// A normalisation's operands, rules and least work.
#include <algorithm>
#include <cmath>

#include "problem/checks.hpp"
#include "problem/operation.hpp"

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
  if (sizes.size() < 2 || sizes.size() > 5) refuse("x: has {} axes, but a normalisation takes 2 to 5", sizes.size());
  return {sizes.begin() + 1, problem.mode == NormMode::per_activation ? sizes.end() : sizes.begin() + 2};
}

Dims norm_statistic_sizes(const NormProblem& problem) {
  const Dims parameters = norm_parameter_sizes(problem);
  return problem.mode == NormMode::group ? Dims{problem.x.sizes[0], problem.groups} : parameters;
}

std::vector<Operand> operands_of(const NormProblem& problem) {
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

void check_operation(const NormProblem& problem) {
  const std::int64_t channels = norm_parameter_sizes(problem)[0];
  check_sizes("x", problem.x.sizes);
  if (problem.mode == NormMode::group) {
    if (problem.groups < 1 || channels % problem.groups != 0) {
      refuse("groups: is {}, but must be positive and divide the {} channels", problem.groups, channels);
    }
    if (problem.pass == NormPass::infer || problem.pass == NormPass::backward_infer) {
      refuse("pass: is {}, but group norm has no running statistics: use train or bwd", name_of(problem.pass));
    }
    if (problem.pass == NormPass::train && problem.updates_running) {
      refuse("updates_running: is set, but group norm has no running statistics");
    }
  } else if (problem.groups != 1) {
    refuse("groups: is {}, but {} batch norm has none", problem.groups, name_of(problem.mode));
  }
  check_sizes("statistics", norm_statistic_sizes(problem));
  check_activation(problem.activation);
  if (problem.epsilon < 0 || !std::isfinite(problem.epsilon)) {
    refuse("epsilon: is {}, but must be finite and not negative", problem.epsilon);
  }
  if (!std::isfinite(problem.momentum)) refuse("momentum: is {}, but must be finite", problem.momentum);
  if (is_backward(problem.pass) && !problem.dx && !problem.dresidual && !problem.has_dscale && !problem.has_dbias) {
    refuse("pass: is {}, but none of dx, dresidual, dscale and dbias is asked for", name_of(problem.pass));
  }
  for (const NormOperand which : norm_operands(problem)) {
    if (which > NormOperand::dresidual) break;
    if (const Dims sizes = operand_of(problem, which).view.sizes; sizes != problem.x.sizes) {
      refuse("{}: has sizes {}, but must have those of x, {}", name_of(which), dims_text(sizes),
             dims_text(problem.x.sizes));
    }
  }
}

Work work_of(const NormProblem& problem) { return {.bytes = bytes_of(operands_of(problem))}; }

void identify(const NormProblem& problem, Identity& identity) {
  identity(problem.pass, problem.mode, problem.dtype, problem.x, problem.y, problem.groups, problem.activation,
           problem.epsilon, problem.momentum, problem.has_scale, problem.has_bias, problem.updates_running,
           problem.saves_statistics, problem.parameter_dtype, problem.running_dtype, problem.saved_dtype,
           problem.has_dscale, problem.has_dbias);
  for (const std::optional<View>* view : {&problem.residual, &problem.dx, &problem.dresidual}) {
    identity(view->has_value());
    if (*view) identity(**view);
  }
}

}  // namespace convolt
