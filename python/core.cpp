// convolt._core: turns DLPack arrays into problems and runs them. It knows no array library; _frameworks.py does.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "convolt/error.hpp"
#include "convolt/norm_operations.hpp"
#include "convolt/operations.hpp"

namespace nb = nanobind;

namespace convolt::python {
namespace {

template <Named Enum>
Enum named(const std::string& argument, const std::string& name) {
  if (const auto value = from_name<Enum>(name)) return *value;
  std::string choices;
  for (const std::string_view choice : enumerators(Enum{})) choices.append(choices.empty() ? "" : ", ").append(choice);
  throw InvalidArgument(argument + ": is '" + name + "', but must be one of " + choices);
}

using ActivationTuple = std::tuple<std::string, float, float>;
ActivationFunction activation_of(const ActivationTuple& activation) {
  const auto& [name, low, high] = activation;
  return {named<Activation>("activation", name), low, high};
}

using Array = nb::ndarray<nb::ro>;

std::optional<DataType> dtype_of(const Array& array) {
  const auto is = [&](nb::dlpack::dtype_code code, std::uint8_t bits) {
    return array.dtype() == nb::dlpack::dtype{static_cast<std::uint8_t>(code), bits, 1};
  };
  if (is(nb::dlpack::dtype_code::Float, 32)) return DataType::f32;
  if (is(nb::dlpack::dtype_code::Float, 16)) return DataType::f16;
  if (is(nb::dlpack::dtype_code::Bfloat, 16)) return DataType::bf16;
  return std::nullopt;
}

std::optional<Device> device_of(const Array& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return Device{};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device{DeviceKind::cuda, array.device_id()};
    case nb::device::rocm::value: return Device{DeviceKind::hip, array.device_id()};
    default: return std::nullopt;
  }
}

/// One call from Python. It keeps the arrays that it borrows alive until the work is enqueued.
class Call {
 public:
  Call(nb::object framework, std::optional<std::uintptr_t> stream, std::optional<std::size_t> workspace_limit)
      : framework_(std::move(framework)), stream_(stream), workspace_limit_(workspace_limit) {}

  Tensor take(const std::string& name, nb::handle object, Access access = Access::read) {
    if (object.is_none()) throw nb::type_error((name + ": is None, but must be an array").c_str());
    const nb::object exported = framework_.attr("export")(object);
    Array array;
    if (access == Access::read) {
      nb::try_cast(exported, array, false);
    } else if (nb::ndarray<> writable; nb::try_cast(exported, writable, false)) {
      array = Array(writable);
    }
    const auto dtype = array.is_valid() ? dtype_of(array) : std::nullopt;
    if (!dtype) {
      throw InvalidArgument(name + ": is an array of " + nb::str("{}").format(object.attr("dtype")).c_str() +
                            ", but must be a " + (access == Access::read ? "" : "writable ") +
                            "DLPack array of float32, float16 or bfloat16");
    }
    const auto device = device_of(array);
    if (!device) throw InvalidArgument(name + ": must be on a CPU, or on an NVIDIA or AMD GPU");
    borrowed_.push_back(array);
    return {.data = const_cast<void*>(array.data()),
            .dtype = *dtype,
            .device = *device,
            .sizes = Dims(array.shape_ptr(), array.shape_ptr() + array.ndim()),
            .strides = Dims(array.stride_ptr(), array.stride_ptr() + array.ndim())};
  }

  /// A new array of the input's type, or else of float32.
  std::pair<nb::object, Tensor> make(const Dims& sizes, Layout layout, bool like_input) {
    nb::object array = framework_.attr("empty")(sizes, layout == Layout::nhwc && sizes.size() > 2, like_input);
    return {array, take("result", array, Access::write)};
  }

  /// Does `enqueue(options)` without the GIL, with workspace from the caller's framework.
  void run(const Device& device, const std::function<void(const RunOptions&)>& enqueue) {
    RunOptions options{.stream = {reinterpret_cast<void*>(stream_.value_or(0))}};
    if (workspace_limit_) options.workspace_limit = *workspace_limit_;
    options.allocate_workspace = [this](std::size_t bytes) {
      const nb::gil_scoped_acquire acquired;
      return make({static_cast<std::int64_t>((bytes + 3) / 4)}, Layout::nchw, false).second.data;
    };
    const nb::gil_scoped_release released;
    enqueue(options);
    if (!stream_) synchronize(device);
  }

 private:
  nb::object framework_;
  std::optional<std::uintptr_t> stream_;
  std::optional<std::size_t> workspace_limit_;
  std::vector<Array> borrowed_;
};

void allow_tf32_on(Tensor& tensor, bool allowed) {
  if (allowed && tensor.dtype == DataType::f32) tensor.dtype = DataType::tf32;
}

/// One pass of a convolution. `arrays` are x, w and y, with sizes (or None for y) in place of the one to compute.
/// `terms` are the bias and the residual, or None.
nb::object conv(Call& call, const std::string& pass_name, const std::array<nb::object, 3>& arrays,
                const ConvGeometry& geometry, const std::array<nb::object, 2>& terms, const ActivationTuple& activation,
                bool allow_tf32) {
  const auto pass = named<Pass>("pass", pass_name);
  Tensor x = pass == Pass::backward_data ? Tensor{} : call.take("input", arrays[0]);
  Tensor w = pass == Pass::backward_weights ? Tensor{} : call.take("weight", arrays[1]);
  Tensor y = pass == Pass::forward ? Tensor{} : call.take("grad_output", arrays[2]);
  Fusion fusion{.activation = activation_of(activation)};
  if (!terms[0].is_none()) fusion.bias = call.take("bias", terms[0]);
  if (!terms[1].is_none()) fusion.terms.push_back({call.take("residual", terms[1])});

  const bool data = pass == Pass::backward_data;
  const Tensor& followed = data ? y : x;
  Tensor& written = pass == Pass::forward ? y : data ? x : w;
  const Dims sizes =
      pass == Pass::forward ? conv_output_sizes(x.sizes, w.sizes, geometry) : nb::cast<Dims>(arrays[data ? 0 : 1]);
  nb::object result;
  std::tie(result, written) = call.make(sizes, layout_of(followed.view()), true);
  allow_tf32_on(written, allow_tf32);
  call.run(written.device, [&](const RunOptions& options) {
    if (pass == Pass::forward) convolt::conv(x, w, y, geometry, fusion, options);
    if (pass == Pass::backward_data) conv_backward_data(y, w, x, geometry, fusion, options);
    if (pass == Pass::backward_weights) conv_backward_weights(x, y, w, geometry, fusion, options);
  });
  return result;
}

nb::object einsum(Call& call, const std::string& equation, nb::handle first, nb::handle second, bool allow_tf32) {
  const Tensor a = call.take("a", first);
  const Tensor b = call.take("b", second);
  const auto made = call.make(contraction_output_sizes(equation, a.sizes, b.sizes), Layout::nchw, true);
  Tensor e = made.second;
  allow_tf32_on(e, allow_tf32);
  call.run(e.device, [&](const RunOptions& options) { convolt::einsum(equation, a, b, e, {}, options); });
  return made.first;
}

/// A norm's forward pass, or its backward pass if dy is given. `given` has the caller's arrays and `wanted` those to
/// make, both by their `NormOperand` names.
nb::dict norm(Call& call, const std::string& mode_name, std::int64_t groups, bool training, const nb::dict& given,
              const std::vector<std::string>& wanted, const ActivationTuple& activation, double epsilon,
              double momentum) {
  using enum NormOperand;
  std::map<NormOperand, std::optional<Tensor>> tensors;
  for (const auto [key, array] : given) {
    const auto name = nb::cast<std::string>(key);
    const auto operand = named<NormOperand>("operand", name);
    const bool written = operand == y || (training && (operand == running_mean || operand == running_variance));
    if (!array.is_none() || operand == dy)
      tensors[operand] = call.take(name, array, written ? Access::write : Access::read);
  }
  const Tensor input = tensors[x].value();
  const NormProblem shape{.mode = named<NormMode>("mode", mode_name), .x = input.view(), .groups = groups};
  const Dims statistics = norm_statistic_sizes(shape);
  if (groups < 1) throw InvalidArgument("num_groups: is " + std::to_string(groups) + ", but must be positive");

  const auto make = [&](NormOperand operand) {
    if (operand == mean || operand == inverse_deviation) return call.make(statistics, Layout::nchw, false);
    if (operand != dscale && operand != dbias) return call.make(input.sizes, layout_of(shape.x), true);
    const Tensor& parameter = tensors[operand == dscale ? scale : bias].value();
    return call.make(parameter.sizes, Layout::nchw, parameter.dtype == input.dtype);
  };
  nb::dict results;
  for (const std::string& name : wanted) {
    const auto operand = named<NormOperand>("operand", name);
    const auto made = make(operand);
    results[name.c_str()] = made.first;
    tensors[operand] = made.second;
  }

  const NormOptions settings{.scale = tensors[scale],
                             .bias = tensors[bias],
                             .residual = tensors[residual],
                             .activation = activation_of(activation),
                             .epsilon = epsilon,
                             .mean = tensors[mean],
                             .inverse_deviation = tensors[inverse_deviation],
                             .training = training,
                             .per_activation = shape.mode == NormMode::per_activation,
                             .running_mean = tensors[running_mean],
                             .running_variance = tensors[running_variance],
                             .momentum = momentum};
  const NormGradients gradients{tensors[dx], tensors[dresidual], tensors[dscale], tensors[dbias]};
  call.run(input.device, [&](const RunOptions& options) {
    if (shape.mode == NormMode::group) {
      tensors[dy] ? group_norm_backward(input, *tensors[dy], gradients, groups, settings, options)
                  : group_norm(input, tensors[y].value(), groups, settings, options);
    } else {
      tensors[dy] ? batch_norm_backward(input, *tensors[dy], gradients, settings, options)
                  : batch_norm(input, tensors[y].value(), settings, options);
    }
  });
  return results;
}

}  // namespace
}  // namespace convolt::python

NB_MODULE(_core, module) {
  using namespace convolt;
  using namespace convolt::python;
  using namespace nb::literals;

  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const InvalidArgument& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    } catch (const OutOfMemory& error) {
      PyErr_SetString(PyExc_MemoryError, error.what());
    }
  });
  module.attr("__version__") = CONVOLT_VERSION;
  nb::class_<ConvGeometry>(module, "Geometry").def(nb::init<Dims, Dims, Dims, Dims, Dims, std::int64_t, bool>());
  nb::class_<Call>(module, "Call")
      .def(nb::init<nb::object, std::optional<std::uintptr_t>, std::optional<std::size_t>>(), "framework"_a,
           "stream"_a.none(), "workspace_limit"_a.none())
      .def("conv", python::conv)
      .def("einsum", python::einsum, "equation"_a, "a"_a, "b"_a.none(), "allow_tf32"_a)
      .def("norm", python::norm);
}
