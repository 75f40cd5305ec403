// Recipes for PyTorch's many batch norm operators, for its group norm, and for convolt's fused norm.
#pragma once

#include <ATen/ops/empty_like.h>

#include <map>

#include "call.hpp"

namespace convolt::pytorch {

/// Whose conventions an operator has for its result's strides and its saved statistics' type.
enum class NormStyle { native, vendor, group, fused };

/// cuDNN's backward pass needs the reserve that its forward pass filled. convolt's is empty, in a shape that cuDNN's
/// never has, so that its backward pass is known and served even after `disable()`.
inline const Dims reserve_sizes{0, 0};
inline bool is_our_reserve(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().sizes() == reserve_sizes;
}

/// Gathers a norm problem and its operands from a call.
class NormCall {
 public:
  NormCall(Call& call, NormStyle style) : call_(call), style_(style), x_(call.tensor({"input"})) {
    if (x_.tensor.dim() < 2) throw InvalidArgument("input: must have a batch and a channel axis");
    const auto groups = call.value<std::int64_t>({"group"});
    problem_ = {.mode = style == NormStyle::group || groups != 0 ? NormMode::group : NormMode::spatial,
                .dtype = dtype_of(x_.type()),
                .x = x_.view(),
                .groups = groups != 0 || style == NormStyle::group ? groups : 1,
                .activation = activation_of(call),
                .epsilon = call.value({"eps", "epsilon"}, 1e-5)};
    if (style == NormStyle::group && (call.value<std::int64_t>({"N"}) != problem_.x.sizes[0] ||
                                      call.value<std::int64_t>({"C"}) != problem_.x.sizes[1])) {
      throw InvalidArgument("N and C: must be the input's first two sizes");
    }
    slots_[NormOperand::x] = x_.slot;
    if (const Argument residual = call.tensor({"residual"}))
      problem_.residual = like_x(NormOperand::residual, residual);

    const Argument scale = call.tensor({"weight"});
    const Argument bias = call.tensor({"bias"});
    problem_.has_scale = static_cast<bool>(scale);
    problem_.has_bias = static_cast<bool>(bias);
    parameter_type_ = pair({NormOperand::scale, scale}, {NormOperand::bias, bias}, norm_parameter_sizes(problem_));
    running_type_ = pair({NormOperand::running_mean, call.tensor({"running_mean"})},
                         {NormOperand::running_variance, call.tensor({"running_var"})}, norm_statistic_sizes(problem_));
    problem_.parameter_dtype = dtype_of(parameter_type_.value_or(at::kFloat));
    problem_.running_dtype = dtype_of(running_type_.value_or(at::kFloat));
  }

  void forward(bool training) {
    problem_.pass = training ? NormPass::train : NormPass::infer;
    problem_.momentum = call_.value<double>({"momentum", "exponential_average_factor"});
    problem_.updates_running = training && running_type_;
    problem_.saves_statistics = training;
    problem_.saved_dtype = dtype_of(saved_type());
    problem_.y = result_view();
    slots_[NormOperand::y] = call_.result(0, problem_.y, x_.type());
    const View saved = packed(training ? norm_statistic_sizes(problem_) : Dims{0});
    slots_[NormOperand::mean] = call_.result(1, saved, saved_type());
    slots_[NormOperand::inverse_deviation] = call_.result(2, saved, saved_type());
    if (call_.result_count() == 4) call_.result(3, packed(reserve_sizes), at::kByte);
    finish();
  }

  void backward() {
    const bool training = call_.value({"train", "training", "update"}, true);
    problem_.pass = training ? NormPass::backward : NormPass::backward_infer;
    problem_.y = like_x(NormOperand::dy, call_.tensor({"grad_out", "grad_output"}));
    if (training) {
      const auto type = pair({NormOperand::mean, call_.tensor({"save_mean", "mean"})},
                             {NormOperand::inverse_deviation, call_.tensor({"save_invstd", "save_var", "rstd"})},
                             norm_statistic_sizes(problem_));
      problem_.saved_dtype = dtype_of(type.value_or(at::kFloat));
    }
    const auto wanted = call_.value<std::array<bool, 3>>({"output_mask"}, {true, true, true});
    const auto gradient_type = parameter_type_.value_or(saved_type());
    const View vector = packed(norm_parameter_sizes(problem_));
    problem_.parameter_dtype = dtype_of(gradient_type);
    problem_.has_dscale = wanted[1];
    problem_.has_dbias = wanted[2];
    if (wanted[0]) slots_[NormOperand::dx] = call_.result(0, problem_.dx.emplace(result_view()), x_.type());
    if (wanted[1]) slots_[NormOperand::dscale] = call_.result(1, vector, gradient_type);
    if (wanted[2]) slots_[NormOperand::dbias] = call_.result(2, vector, gradient_type);
    if (call_.value<bool>({"residual_gradient"})) {
      slots_[NormOperand::dresidual] = call_.result(3, problem_.dresidual.emplace(result_view()), x_.type());
    }
    if (problem_.dx || problem_.dresidual || wanted[1] || wanted[2]) finish();
  }

 private:
  using Vector = std::pair<NormOperand, Argument>;

  View like_x(NormOperand operand, const Argument& argument) {
    argument.require_type_of(x_);
    slots_[operand] = argument.slot;
    return argument.view();
  }

  /// Takes two vectors that share a type, and gives that type unless both are absent.
  std::optional<at::ScalarType> pair(const Vector& first, const Vector& second, const Dims& sizes) {
    std::optional<at::ScalarType> type;
    for (const auto& [operand, vector] : {first, second}) {
      if (!vector) continue;
      if (vector.tensor.numel() != c10::multiply_integers(sizes) || !vector.tensor.is_contiguous()) {
        throw InvalidArgument(c10::str(vector.name, ": has sizes ", vector.tensor.sizes(), " and strides ",
                                       vector.tensor.strides(), ", but must be a packed ", at::IntArrayRef(sizes)));
      }
      if (type) vector.require_type_of(first.second);
      if (vector.type() != at::kFloat && style_ != NormStyle::fused) vector.require_type_of(x_);
      type = vector.type();
      slots_[operand] = vector.slot;
    }
    return type;
  }

  /// PyTorch's own backward pass may be the one to read these, so they have the type that it expects.
  at::ScalarType saved_type() const {
    if (style_ == NormStyle::fused || (call_.on_gpu() && style_ != NormStyle::group)) return at::kFloat;
    return parameter_type_.value_or(running_type_.value_or(x_.type()));
  }

  View result_view() const {
    const at::Tensor& x = x_.tensor;
    auto format = x.suggest_memory_format();
    if (style_ == NormStyle::fused || (style_ == NormStyle::native && call_.on_gpu())) {
      format = at::MemoryFormat::Preserve;
    } else if (style_ == NormStyle::native ? x.is_contiguous() : style_ == NormStyle::group && call_.on_gpu()) {
      format = at::MemoryFormat::Contiguous;
    }
    return {x.sizes().vec(), at::empty_like(x, {}, format).strides().vec()};
  }

  void finish() {
    std::vector<Slot> slots;
    for (const NormOperand operand : norm_operands(problem_)) {
      if (!slots_.contains(operand)) throw InvalidArgument(c10::str(name_of(operand), ": is needed, but not given"));
      slots.push_back(slots_[operand]);
    }
    call_.step(problem_, slots);
  }

  Call& call_;
  NormStyle style_;
  Argument x_;
  NormProblem problem_;
  std::map<NormOperand, Slot> slots_;
  std::optional<at::ScalarType> parameter_type_;
  std::optional<at::ScalarType> running_type_;
};

/// `training` is for the operators that have no argument of that name.
template <NormStyle style, bool training = true>
void norm_forward(Call& call) {
  NormCall(call, style).forward(call.value({"training"}, training));
}

template <NormStyle style>
void norm_backward(Call& call) {
  NormCall(call, style).backward();
}

}  // namespace convolt::pytorch
