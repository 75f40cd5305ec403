// Turns a schedule into launches: names each kernel, and fills in its arguments.
#include <fmt/core.h>

#include <algorithm>

#include "families/norm/schedule.hpp"

namespace convolt::norm {
namespace {

using tile::NormArguments;
using tile::Radix;
using Pack = ArgumentPack<NormArguments>;

Kernel kernel_of(const Stage& stage) {
  static constexpr std::array names{"whole", "partials", "finish", "apply"};
  static constexpr std::array types{"NormWhole", "NormPartials", "NormFinish", "NormApply"};
  const auto kind = static_cast<std::size_t>(stage.kind);
  return {.name = fmt::format("convolt_norm_{}{}", stage.shape.backward ? "backward_" : "", names[kind]),
          .header = "families/norm/kernels.cuh",
          .type = fmt::format("{}<{}>", types[kind], constant_source("NormShape", stage.shape)),
          .threads = stage.shape.threads,
          .resident_blocks = stage.register_blocks};
}

void bind_tensors(Pack& pack, const LoweredNorm& norm, const Geometry& geometry, const Stage& stage) {
  const ByRole<NormTensor> tensors = tensors_of(norm);
  for (int role = 0; role < tile::norm_roles; ++role) {
    if (!stage.shape.has(role)) continue;
    const int source = stage.dy_is_dresidual && role == tile::norm_dy ? tile::norm_dresidual : role;
    const auto stride = [&](const Axis& axis) { return axis.strides[source]; };
    tile::NormTensorArgument& tensor = pack->tensors[role];
    pack.bind(tensor.data, {.operand = tensors[source].operand});
    tensor.sample = stride(geometry.samples);
    tensor.span = span_of(norm, tensors[source]);
    std::ranges::transform(geometry.column_axes, tensor.column, stride);
    std::ranges::transform(geometry.step_axes, tensor.step, stride);
  }
}

void bind_vectors(Pack& pack, const LoweredNorm& norm, const Stage& stage) {
  const auto bind = [&](tile::NormVectorArgument& argument, const NormVector& vector) {
    if (!vector) return;
    argument.dtype = vector.dtype;
    pack.bind(argument.data, {.operand = vector.operand});
  };
  bind(pack->scale, norm.scale);
  bind(pack->bias, norm.bias);
  if (norm.pass != NormPass::train) {
    pack->variance_given = static_cast<bool>(norm.running_variance);
    bind(pack->given_mean, norm.mean ? norm.mean : norm.running_mean);
    bind(pack->given_spread, norm.mean ? norm.inverse_deviation : norm.running_variance);
  }
  if (!stage.publishes) return;
  bind(pack->first_result, stage.shape.backward ? norm.dbias : norm.mean);
  bind(pack->second_result, stage.shape.backward ? norm.dscale : norm.inverse_deviation);
  if (norm.pass == NormPass::train && norm.count() > 0) {
    bind(pack->running_mean, norm.running_mean);
    bind(pack->running_variance, norm.running_variance);
  }
}

void describe_axes(Pack& a, const LoweredNorm& norm, const Geometry& geometry) {
  a->columns = geometry.columns();
  a->steps = geometry.steps();
  a->run = geometry.step_axes[0].size;
  for (std::size_t axis = 0; axis < std::size(a->step_axes); ++axis) {
    a->column_axes[axis] = Radix::of(axis < geometry.column_axes.size() ? geometry.column_axes[axis].size : 1);
    a->step_axes[axis] = Radix::of(axis < geometry.step_axes.size() ? geometry.steps_along(axis) : 1);
  }
  a->period = Radix::of(a->columns / geometry.repeats);
  a->channel_columns = Radix::of(geometry.channel_columns);
  a->group_channels = Radix::of(statistic_span(norm, geometry) / geometry.channel_columns);
  a->groups = norm.groups;
}

void set_numbers(Pack& a, const LoweredNorm& norm) {
  a->epsilon = static_cast<float>(norm.epsilon);
  a->momentum = static_cast<float>(norm.momentum);
  a->low = norm.activation.low;
  a->high = norm.activation.high;
  const double count = static_cast<double>(norm.count()) / static_cast<double>(std::max<i64>(norm.statistics(), 1));
  a->inverse_count = static_cast<float>(1 / std::max(count, 1.0));
  a->unbiasing = static_cast<float>(count > 1 ? count / (count - 1) : 1);
}

}  // namespace

Program build_program(const LoweredNorm& norm, const Geometry& geometry, const Schedule& schedule) {
  Program program;
  for (const Stage& stage : schedule.stages) {
    Pack pack;
    pack->tiling = stage.tiling;
    pack->folding = stage.folding;
    pack->inputs_ready = norm.pass != NormPass::infer && !stage.dy_is_dresidual;
    pack->minor = Radix::of(geometry.minor);
    pack->minor_pitch = geometry.minor_pitch;
    if (stage.kind != Kind::finish) describe_axes(pack, norm, geometry);
    set_numbers(pack, norm);
    bind_tensors(pack, norm, geometry, stage);
    bind_vectors(pack, norm, stage);
    if (stage.uses_partials) pack.bind(pack->partials, {.operand = Address::workspace});
    if (stage.uses_totals) pack.bind(pack->totals, {Address::workspace, static_cast<i64>(schedule.totals_offset)});
    Launch launch = pack.launch(kernel_of(stage), stage.blocks, stage.shared_bytes);
    launch.cluster = static_cast<int>(stage.tiling.cluster.size);
    program.steps.emplace_back(std::move(launch));
  }
  return program;
}

}  // namespace convolt::norm
