// Puts convolt under PyTorch's operators. The adapter is one translation unit, because PyTorch's headers are slow.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <map>

#include "conv.hpp"
#include "norm.hpp"
#include "recipes.hpp"

namespace convolt::pytorch {
namespace {

/// What `enable(ops=...)` chooses among. Instance norm reaches ATen as batch norm.
enum class Kind { conv, batch_norm, group_norm };
constexpr auto enumerators(Kind) { return spelled("conv", "batch_norm", "group_norm"); }

struct Route {
  const char* name;
  Kind kind;
  Recipes::Writer writer;
  bool gpu_only = false;
  bool takes_reserve = false;  // as its last argument
};

using enum NormStyle;
constexpr std::array routes{
    Route{"_convolution", Kind::conv, conv_forward},
    Route{"convolution_backward", Kind::conv, conv_backward},
    Route{"native_batch_norm", Kind::batch_norm, norm_forward<native>},
    Route{"_native_batch_norm_legit", Kind::batch_norm, norm_forward<native>},
    Route{"_native_batch_norm_legit.no_stats", Kind::batch_norm, norm_forward<native>},
    Route{"_batch_norm_with_update", Kind::batch_norm, norm_forward<native>},
    Route{"_batch_norm_no_update", Kind::batch_norm, norm_forward<native, false>},
    Route{"native_batch_norm_backward", Kind::batch_norm, norm_backward<native>},
    Route{"batch_norm_backward", Kind::batch_norm, norm_backward<native>, false, true},
    Route{"cudnn_batch_norm", Kind::batch_norm, norm_forward<vendor>, true},
    Route{"cudnn_batch_norm_backward", Kind::batch_norm, norm_backward<vendor>, true, true},
    Route{"miopen_batch_norm", Kind::batch_norm, norm_forward<vendor>, true},
    Route{"miopen_batch_norm_backward", Kind::batch_norm, norm_backward<vendor>, true},
    Route{"native_group_norm", Kind::group_norm, norm_forward<group>},
    Route{"native_group_norm_backward", Kind::group_norm, norm_backward<group>},
};

/// ROCm's tensors have the CUDA key too.
constexpr std::array keys{c10::DispatchKey::CPU, c10::DispatchKey::CUDA};

constexpr unsigned bit_of(Kind kind, c10::DispatchKey key) {
  return 1U << (2 * static_cast<unsigned>(kind) + (key == c10::DispatchKey::CUDA ? 1 : 0));
}

struct State {
  std::atomic<unsigned> serving = 0;  // by `bit_of`
  std::atomic<bool> strict = false;
  std::atomic<std::int64_t> served = 0;
  std::mutex mutex;
  std::map<std::string, std::int64_t> reasons;

  void count_passed_on(const std::string& reason) {
    // A reason quotes sizes, so there could be any number of them.
    constexpr std::size_t most_reasons = 64;
    const std::scoped_lock lock(mutex);
    ++reasons[reasons.size() < most_reasons || reasons.contains(reason) ? reason : "other"];
  }
};
State state;

/// Stands in for one of ATen's kernels, and keeps that kernel for the calls that convolt does not serve.
class Override final : public c10::OperatorKernel {
 public:
  Override(const Route& route, c10::DispatchKey key, c10::SafeKernelFunction previous)
      : route_(route), bit_(bit_of(route.kind, key)), previous_(std::move(previous)), recipes_(route.writer) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet dispatch, torch::jit::Stack* stack) {
    if ((state.serving.load() & bit_) == 0 && !(route_.takes_reserve && is_our_reserve(stack->back()))) {
      previous_.callBoxed(op, dispatch, stack);
      return;
    }
    const std::size_t arguments = op.schema().arguments().size();
    const auto recipe = recipes_.find(op.schema(), torch::jit::last(*stack, arguments));
    if (recipe->refusal.empty()) {
      recipe->run(*stack, arguments);
      ++state.served;
      return;
    }
    const std::string reason = c10::str(name_of(route_.kind), ": ", recipe->refusal);
    TORCH_CHECK(!state.strict, "convolt is strict, and cannot serve this ", reason);
    previous_.callBoxed(op, dispatch, stack);  // if the call is wrong, the error is PyTorch's own
    state.count_passed_on(reason);
  }

 private:
  Route route_;
  unsigned bit_;
  c10::SafeKernelFunction previous_;
  Recipes recipes_;
};

/// The kernel of one of convolt's own operators, which has nothing to pass a call on to.
template <Recipes::Writer writer>
void own_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static Recipes& recipes = *new Recipes(writer);  // never destroyed: at exit the devices may go first
  const std::size_t arguments = op.schema().arguments().size();
  const auto recipe = recipes.find(op.schema(), torch::jit::last(*stack, arguments));
  TORCH_CHECK_VALUE(recipe->refusal.empty(), recipe->refusal);
  recipe->run(*stack, arguments);
  ++state.served;
}

/// The overrides are never taken back: unregistering a kernel while another thread is inside it crashes.
void register_overrides() {
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);  // "Overriding a previously registered kernel"

  static auto* const library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const Route& route : routes) {
    const auto name = torch::jit::parseName(std::string("aten::") + route.name);
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name.name.c_str(), name.overload_name.c_str());
    for (const c10::DispatchKey key : keys) {
      if ((route.gpu_only && key == c10::DispatchKey::CPU) || !op.hasComputedKernelForDispatchKey(key)) continue;
      auto kernel = std::make_unique<Override>(route, key, op.getComputedKernelForDispatchKey(key));
      library->impl(route.name, torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
    }
  }
}

void serve(const std::vector<std::string>& ops, bool cpu, bool gpu, bool strict) {
  unsigned serving = 0;
  for (const std::string& op : ops) {
    const auto kind = from_name<Kind>(op);
    TORCH_CHECK_VALUE(kind, "ops: has '", op, "', but each must be one of ", c10::Join(", ", enumerators(Kind{})));
    if (cpu) serving |= bit_of(*kind, c10::DispatchKey::CPU);
    if (gpu) serving |= bit_of(*kind, c10::DispatchKey::CUDA);
  }
  static std::once_flag registered;
  if (serving != 0) std::call_once(registered, register_overrides);
  state.strict = strict;
  state.serving = serving;
}

std::tuple<std::int64_t, c10::Dict<std::string, std::int64_t>> counts() {
  c10::Dict<std::string, std::int64_t> reasons;
  const std::scoped_lock lock(state.mutex);
  for (const auto& [reason, count] : state.reasons) reasons.insert(reason, count);
  return {state.served.load(), reasons};
}

template <Recipes::Writer writer>
void define(torch::Library& library, const std::string& name, const std::string& signature) {
  library.def((name + signature).c_str());
  for (const c10::DispatchKey key : keys) {
    library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<own_kernel<writer>>()));
  }
}

}  // namespace

TORCH_LIBRARY(convolt, library) {
  library.def("serve(str[] ops, bool cpu, bool gpu, bool strict) -> ()", serve);
  library.def("counts() -> (int, Dict(str, int))", counts);

  define<conv_forward>(library, "conv",
                       "(Tensor input, Tensor weight, Tensor? scale, Tensor? shift, Tensor? residual, int[] stride, "
                       "int[] padding, int[] dilation, int groups, str activation, float low, float high) -> Tensor");
  // `group` is 0 for batch norm.
  define<norm_forward<fused>>(library, "norm",
                              "(Tensor input, Tensor? weight, Tensor? bias, Tensor? residual, "
                              "Tensor(a!)? running_mean, Tensor(b!)? running_var, int group, bool training, "
                              "float momentum, float eps, str activation, float low, float high) "
                              "-> (Tensor, Tensor, Tensor)");
  define<norm_backward<fused>>(library, "norm_backward",
                               "(Tensor grad_out, Tensor input, Tensor? weight, Tensor? bias, Tensor? residual, "
                               "Tensor? running_mean, Tensor? running_var, Tensor mean, Tensor rstd, int group, "
                               "bool training, float eps, str activation, float low, float high, "
                               "bool[3] output_mask, bool residual_gradient) -> (Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace convolt::pytorch
