// Finds a call's recipe by its arguments, so that a repeated call plans nothing.
#pragma once

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <bit>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "call.hpp"
#include "conv.hpp"

namespace convolt::pytorch {

/// The recipes of one operator on one kind of device. Thread-safe.
class Recipes {
 public:
  using Writer = void (*)(Call&);

  explicit Recipes(Writer writer) : writer_(writer) {}

  std::shared_ptr<const Recipe> find(const c10::FunctionSchema& schema, Arguments arguments) {
    thread_local std::string key;
    key.clear();
    append_switches(key);
    for (const c10::IValue& argument : arguments) append(key, argument);
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = known_.find(key); found != known_.end()) return found->second;
    }
    // Writing may compile a kernel, so other threads' calls go on meanwhile.
    std::string own_key = key;
    auto recipe = std::make_shared<const Recipe>(write(schema, arguments));
    const std::scoped_lock lock(mutex_);
    if (known_.size() >= limit) known_.clear();
    known_.emplace(std::move(own_key), recipe);
    return recipe;
  }

 private:
  static constexpr std::size_t limit = 4096;

  Recipe write(const c10::FunctionSchema& schema, Arguments arguments) const {
    try {
      Call call(schema, arguments);
      writer_(call);
      return std::move(call).finish();
    } catch (const InvalidArgument& error) {
      return {.refusal = error.what()};
    } catch (const OutOfMemory& error) {
      C10_THROW_ERROR(OutOfMemoryError, error.what());
    } catch (const DeviceError& error) {
      TORCH_WARN_ONCE("convolt cannot use this device: ", error.what());
      return {.refusal = error.what()};
    }
  }

  static void append(std::string& key, at::IntArrayRef values) {
    key.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::int64_t));
  }

  /// The global state that decides PyTorch's precision, or its back end and so its results' strides.
  static void append_switches(std::string& key) {
    const at::Context& context = at::globalContext();
    for (const bool state : {tf32_allowed(), context.userEnabledCuDNN(), context.userEnabledMkldnn(),
                             context.deterministicCuDNN(), context.deterministicAlgorithms()}) {
      key.push_back(static_cast<char>(state));
    }
    append(key, at::IntArrayRef{at::get_num_threads()});
  }

  /// The schema fixes each argument's kind, so only optional ones and lengths need marking.
  static void append(std::string& key, const c10::IValue& value) {
    const bool absent = value.isNone() || (value.isTensor() && !value.toTensor().defined());
    key.push_back(static_cast<char>(absent));
    if (absent) return;
    if (value.isTensor()) {
      const at::Tensor& tensor = value.toTensor();
      for (const int trait : {static_cast<int>(tensor.scalar_type()), static_cast<int>(tensor.device().index()),
                              alignment_of(tensor.const_data_ptr()), static_cast<int>(tensor.dim())}) {
        key.push_back(static_cast<char>(trait));
      }
      append(key, tensor.sizes());
      append(key, tensor.strides());
    } else if (value.isList()) {
      key.push_back(static_cast<char>(value.toListRef().size()));
      for (const c10::IValue& element : value.toListRef()) append(key, element);
    } else if (value.isString()) {
      key.append(value.toStringView()).push_back('\0');
    } else if (value.isBool()) {
      key.push_back(static_cast<char>(value.toBool()));
    } else {
      append(key, at::IntArrayRef{value.isDouble() ? std::bit_cast<std::int64_t>(value.toDouble()) : value.toInt()});
    }
  }

  Writer writer_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Recipe>> known_;
};

}  // namespace convolt::pytorch
