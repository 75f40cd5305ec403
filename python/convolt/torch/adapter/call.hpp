// One call of a PyTorch operator, read by its arguments' names, and the recipe that serves every call like it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "convolt/error.hpp"
#include "convolt/plan.hpp"
#include "convolt/prepare.hpp"

namespace convolt::pytorch {

using Arguments = c10::ArrayRef<c10::IValue>;

/// A tensor's place in a call: the arguments come first, then the results.
using Slot = std::size_t;

/// What to allocate and run. It depends on the arguments' shapes and values, but not on their addresses.
struct Recipe {
  struct Result {
    View view;
    at::ScalarType type = at::kFloat;
  };
  struct Address {
    Slot slot = 0;
    bool written = false;
  };
  struct Step {
    Plan plan;
    std::vector<Address> addresses;
  };

  at::Device device = at::kCPU;
  std::vector<std::optional<Result>> results;
  std::vector<Step> steps;
  std::size_t workspace = 0;  // bytes; the steps share it, one after another
  std::string refusal;        // if not empty, why convolt cannot serve the call

  /// Replaces the arguments on top of the stack with the results.
  void run(std::vector<c10::IValue>& stack, std::size_t arguments) const {
    const c10::DeviceGuard guard(device);
    const auto options = at::TensorOptions(device);
    const Slot first = stack.size() - arguments;
    for (const auto& result : results) {
      stack.emplace_back(result
                             ? at::empty_strided(result->view.sizes, result->view.strides, options.dtype(result->type))
                             : at::Tensor());
    }
    // PyTorch's allocator reuses a freed block on the same stream only, so the block may be freed once enqueued.
    at::Tensor scratch;
    if (workspace > 0)
      scratch = at::empty_strided({static_cast<std::int64_t>(workspace)}, {1}, options.dtype(at::kByte));
    Stream stream;
    if (!device.is_cpu())
      stream.handle = c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();

    for (const Step& step : steps) {
      c10::SmallVector<const void*, 16> addresses;
      for (const auto [slot, written] : step.addresses) {
        const at::Tensor& tensor = stack[first + slot].toTensor();
        addresses.push_back(written ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
      }
      step.plan.run({addresses.data(), addresses.size()}, workspace > 0 ? scratch.mutable_data_ptr() : nullptr, stream);
    }
    const auto begin = stack.begin() + static_cast<std::ptrdiff_t>(first);
    stack.erase(begin, begin + static_cast<std::ptrdiff_t>(arguments));
  }
};

inline DataType dtype_of(at::ScalarType type) {
  switch (type) {
    case at::kFloat: return DataType::f32;
    case at::kHalf: return DataType::f16;
    case at::kBFloat16: return DataType::bf16;
    default: throw InvalidArgument(c10::str("dtype: is ", type, ", but must be Float, Half or BFloat16"));
  }
}

inline Device device_of(at::Device device) {
  if (device.is_cpu()) return {};
  return {.kind = at::detail::getCUDAHooks().hasROCM() ? DeviceKind::hip : DeviceKind::cuda, .index = device.index()};
}

inline Layout layout_of(at::MemoryFormat format) {
  return format == at::MemoryFormat::Contiguous ? Layout::nchw : Layout::nhwc;
}

/// A tensor among a call's arguments.
struct Argument {
  std::string name;
  Slot slot = 0;
  at::Tensor tensor;

  explicit operator bool() const { return tensor.defined(); }
  at::ScalarType type() const { return tensor.scalar_type(); }
  View view() const { return {tensor.sizes().vec(), tensor.strides().vec(), alignment_of(tensor.const_data_ptr())}; }

  void require_type_of(const Argument& other) const {
    if (type() == other.type()) return;
    throw InvalidArgument(c10::str(name, ": is ", type(), ", but ", other.name, " is ", other.type()));
  }
};

/// Writes a recipe. Whatever convolt cannot do throws InvalidArgument.
class Call {
 public:
  /// PyTorch's operators have several spellings for one argument: the first that this operator has is meant.
  using Names = std::initializer_list<std::string_view>;

  Call(const c10::FunctionSchema& schema, Arguments arguments) : schema_(schema), arguments_(arguments) {
    recipe_.device = tensor({"input"}).tensor.device();
    recipe_.results.resize(schema.returns().size());
  }

  bool on_gpu() const { return !recipe_.device.is_cpu(); }
  std::size_t result_count() const { return recipe_.results.size(); }

  template <class Value>
  Value value(Names names, const Value& absent = {}) const {
    const auto slot = find(names);
    return slot ? arguments_[*slot].to<Value>() : absent;
  }

  Argument tensor(Names names) const {
    const auto slot = find(names);
    if (!slot || arguments_[*slot].isNone()) return {.name = std::string(*names.begin())};
    return {schema_.arguments()[*slot].name(), *slot, arguments_[*slot].toTensor()};
  }

  Slot result(std::size_t position, View view, at::ScalarType type) {
    recipe_.results.at(position) = {.view = std::move(view), .type = type};
    return arguments_.size() + position;
  }

  void step(const Problem& problem, const std::vector<Slot>& slots) {
    const Device device = device_of(recipe_.device);
    if (tensor({"input"}).tensor.requires_grad()) prepare_backward(problem, device);
    Recipe::Step step{.plan = cached_plan(problem, device)};
    const std::vector<Operand> wanted = operands(problem);
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      const Slot slot = slots.at(index);
      if (slot < arguments_.size()) require_on_device(slot);
      step.addresses.push_back({.slot = slot, .written = wanted[index].access != Access::read});
    }
    recipe_.workspace = std::max(recipe_.workspace, step.plan.workspace_size());
    recipe_.steps.push_back(std::move(step));
  }

  Recipe finish() && { return std::move(recipe_); }

 private:
  std::optional<Slot> find(Names names) const {
    for (const std::string_view name : names) {
      if (const auto index = schema_.argumentIndexWithName(name)) return static_cast<Slot>(*index);
    }
    return std::nullopt;
  }

  void require_on_device(Slot slot) const {
    const at::Device device = arguments_[slot].toTensor().device();
    if (device == recipe_.device) return;
    throw InvalidArgument(
        c10::str(schema_.arguments()[slot].name(), ": is on ", device, ", but input is on ", recipe_.device));
  }

  const c10::FunctionSchema& schema_;
  Arguments arguments_;
  Recipe recipe_;
};

/// Only convolt's own operators have one.
inline ActivationFunction activation_of(const Call& call) {
  const auto name = call.value<std::string>({"activation"}, "identity");
  const auto kind = from_name<Activation>(name);
  if (!kind) throw InvalidArgument("activation: there is none named '" + name + "'");
  return {*kind, static_cast<float>(call.value<double>({"low"})), static_cast<float>(call.value<double>({"high"}))};
}

}  // namespace convolt::pytorch
