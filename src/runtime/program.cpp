// The hardware's limits on a launch, checked alike for GPUs and for the simulator.
#include "runtime/program.hpp"

#include <fmt/format.h>

#include "convolt/error.hpp"

namespace convolt {
namespace {

/// A broken limit is a fault of the family that built the launch, so messages name its kernel.
class Limits {
 public:
  explicit Limits(const Kernel& kernel) : kernel_(kernel) {}

  void range(std::string_view what, std::int64_t value, std::int64_t low, std::int64_t high) const {
    if (value >= low && value <= high) return;
    throw Error(fmt::format("{}: {} is {}, but must be from {} to {}", kernel_.name, what, value, low, high));
  }

  void multiple(std::string_view what, std::int64_t value, std::int64_t unit) const {
    if (value % unit == 0) return;
    throw Error(fmt::format("{}: {} is {}, but must be a multiple of {}", kernel_.name, what, value, unit));
  }

 private:
  const Kernel& kernel_;
};

void check_im2col(const TensorMapSpec& spec, const Limits& limits) {
  limits.range("an im2col map's pixel count", spec.box[1], 1, 1024);
  const int reach = spec.rank == 3 ? 32768 : spec.rank == 4 ? 128 : 16;
  for (int axis = 0; axis < spec.rank - 2; ++axis) {
    const int lower = spec.lower_corner.at(axis);
    const int upper = spec.upper_corner.at(axis);
    limits.range("an im2col map's lower corner", lower, -reach, reach - 1);
    limits.range("an im2col map's upper corner", upper, -reach, reach - 1);
    limits.range("the span between an im2col map's corners", spec.sizes.at(axis + 1) + upper - lower, 1, INT64_MAX);
  }
}

void check_tensor_map(const TensorMapSpec& spec, const Limits& limits) {
  limits.range("a tensor map's rank", spec.rank, spec.im2col ? 3 : 1, 5);
  for (int axis = 0; axis < spec.rank; ++axis) {
    limits.range("a tensor map's size", spec.sizes.at(axis), 1, std::int64_t{1} << 32);
    limits.range("a tensor map's step", spec.steps.at(axis), 1, axis == 0 ? 1 : 8);
    if (axis == 0 || !spec.im2col) limits.range("a side of a tensor map's box", spec.box.at(axis), 1, 256);
    if (axis == 0) continue;
    limits.range("a tensor map's stride", spec.strides.at(axis), 0, (std::int64_t{1} << 40) - 1);
    limits.multiple("a tensor map's stride", spec.strides.at(axis), 16);
  }
  const int row_bytes = spec.box[0] * size_of(spec.dtype);
  limits.multiple("the byte length of a box's row", row_bytes, 16);
  if (spec.swizzle != 0) {
    limits.multiple("the widest swizzle", 128, spec.swizzle);
    limits.range("a tensor map's swizzle", spec.swizzle, 32, 128);
    // The hardware also takes shorter rows, but how it lays them out is not documented.
    limits.range("the byte length of a swizzled box's row", row_bytes, spec.swizzle, spec.swizzle);
  }
  if (spec.im2col) check_im2col(spec, limits);
}

}  // namespace

void check_launch(const Launch& launch, Target target) {
  const Limits limits(launch.kernel);
  limits.range("the thread count", launch.kernel.threads, 1, 1024);
  // AMD counts a grid in threads.
  const std::int64_t most_blocks = target.vendor == Vendor::amd ? UINT32_MAX / launch.kernel.threads : INT32_MAX;
  limits.range("the block count", launch.blocks, 0, most_blocks);
  limits.range("the shared memory", launch.shared_bytes, 0, target.shared_memory());
  limits.range("the cluster size", launch.cluster, 1, target.has_tma() ? 8 : 1);
  limits.multiple("the block count", launch.blocks, launch.cluster);
  limits.range("the arguments' size", std::ssize(launch.arguments), 1, max_argument_bytes);
  if (!target.has_tma()) limits.range("the number of tensor maps", std::ssize(launch.maps), 0, 0);
  for (const Launch::Map& map : launch.maps) check_tensor_map(map.spec, limits);
}

void check_map_address(const Launch& launch, const void* address) {
  Limits(launch.kernel).multiple("a tensor map's address", reinterpret_cast<std::intptr_t>(address), 16);
}

void renumber_operands(Program& program, const std::vector<int>& operands) {
  const auto renumber = [&](Address& address) {
    if (address.operand != Address::workspace) address.operand = operands[address.operand];
  };
  for (auto& step : program.steps) {
    if (auto* launch = std::get_if<Launch>(&step)) {
      for (Launch::Pointer& pointer : launch->pointers) renumber(pointer.address);
      for (Launch::Map& map : launch->maps) renumber(map.address);
    } else {
      step = [call = std::get<HostCall>(step), operands](const Bindings& bindings) {
        std::vector<const void*> own;
        for (const int operand : operands) own.push_back(bindings.operands[operand]);
        call({own, bindings.workspace});
      };
    }
  }
}

std::vector<Kernel> kernels_of(const Program& program) {
  std::vector<Kernel> kernels;
  for (const auto& step : program.steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) kernels.push_back(launch->kernel);
  }
  return kernels;
}

std::string constant_source(std::string_view type, std::span<const std::int32_t> words) {
  return fmt::format("__builtin_bit_cast({}, Words<{}>{{{{{}}}}})", type, words.size(), fmt::join(words, ","));
}

}  // namespace convolt
