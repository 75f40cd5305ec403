// Makes a normalisation's problem from the tensors of one call, and runs it.
#include "convolt/norm_operations.hpp"

#include <algorithm>
#include <initializer_list>

#include "problem/checks.hpp"

namespace convolt {
namespace {

using Optional = std::optional<Tensor>;

DataType type_of_first(std::initializer_list<const Optional*> tensors) {
  const auto* found = std::ranges::find_if(tensors, &Optional::has_value);
  return found == tensors.end() ? DataType::f32 : (*found)->value().dtype;
}

std::optional<View> view_of(const Optional& tensor) { return tensor ? std::optional(tensor->view()) : std::nullopt; }

/// `gradients` is null in a forward call, and `groups` absent for batch norm.
void normalise(const Tensor& x, const Tensor& y, const NormGradients* gradients, std::optional<std::int64_t> groups,
               const NormOptions& norm, const RunOptions& options) {
  if (groups && (norm.per_activation || norm.running_mean || norm.running_variance)) {
    refuse("{}: is given, but only batch norm has it", norm.per_activation ? "per_activation" : "a running statistic");
  }
  const bool own_statistics = groups || norm.training;
  const NormGradients wanted = gradients != nullptr ? *gradients : NormGradients{};
  const NormProblem problem{
      .pass = gradients != nullptr ? (own_statistics ? NormPass::backward : NormPass::backward_infer)
                                   : (own_statistics ? NormPass::train : NormPass::infer),
      .mode = groups ? NormMode::group : (norm.per_activation ? NormMode::per_activation : NormMode::spatial),
      .dtype = x.dtype,
      .x = x.view(),
      .y = y.view(),
      .residual = view_of(norm.residual),
      .groups = groups.value_or(1),
      .activation = norm.activation,
      .epsilon = norm.epsilon,
      .momentum = norm.momentum,
      .has_scale = norm.scale.has_value(),
      .has_bias = norm.bias.has_value(),
      .updates_running = norm.running_mean || norm.running_variance,
      .saves_statistics = norm.mean || norm.inverse_deviation,
      .parameter_dtype = type_of_first({&norm.scale, &norm.bias, &wanted.dscale, &wanted.dbias}),
      .running_dtype = type_of_first({&norm.running_mean}),
      .saved_dtype = type_of_first({&norm.mean}),
      .dx = view_of(wanted.dx),
      .dresidual = view_of(wanted.dresidual),
      .has_dscale = wanted.dscale.has_value(),
      .has_dbias = wanted.dbias.has_value()};

  const std::array<Optional, enumerators(NormOperand{}).size()> by_operand{x,
                                                                           y,
                                                                           y,
                                                                           wanted.dx,
                                                                           norm.residual,
                                                                           wanted.dresidual,
                                                                           norm.scale,
                                                                           norm.bias,
                                                                           norm.running_mean,
                                                                           norm.running_variance,
                                                                           norm.mean,
                                                                           norm.inverse_deviation,
                                                                           wanted.dscale,
                                                                           wanted.dbias};
  std::vector<Tensor> tensors;
  for (const NormOperand operand : norm_operands(problem)) {
    const Optional& tensor = by_operand[static_cast<std::size_t>(operand)];
    if (!tensor) refuse("{}: is missing, but this {} pass needs it", name_of(operand), name_of(problem.pass));
    tensors.push_back(*tensor);
  }
  run(problem, tensors, options);
}

std::int64_t a_group_for_each_channel(const Tensor& x) {
  return x.sizes.size() < 2 ? 1 : std::max<std::int64_t>(x.sizes[1], 1);
}

}  // namespace

void batch_norm(const Tensor& x, const Tensor& y, const NormOptions& norm, const RunOptions& options) {
  normalise(x, y, nullptr, {}, norm, options);
}

void group_norm(const Tensor& x, const Tensor& y, std::int64_t groups, const NormOptions& norm,
                const RunOptions& options) {
  normalise(x, y, nullptr, groups, norm, options);
}

void instance_norm(const Tensor& x, const Tensor& y, const NormOptions& norm, const RunOptions& options) {
  group_norm(x, y, a_group_for_each_channel(x), norm, options);
}

void batch_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, const NormOptions& norm,
                         const RunOptions& options) {
  normalise(x, dy, &gradients, {}, norm, options);
}

void group_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, std::int64_t groups,
                         const NormOptions& norm, const RunOptions& options) {
  normalise(x, dy, &gradients, groups, norm, options);
}

void instance_norm_backward(const Tensor& x, const Tensor& dy, const NormGradients& gradients, const NormOptions& norm,
                            const RunOptions& options) {
  group_norm_backward(x, dy, gradients, a_group_for_each_channel(x), norm, options);
}

}  // namespace convolt
