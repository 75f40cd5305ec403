// A record is one entry of the disk cache: its key, then its algorithm's family and named fields.
#include "select/records.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "problem/lowering.hpp"
#include "problem/norm_lowering.hpp"
#include "runtime/cache.hpp"
#include "runtime/log.hpp"
#include "select/fields.hpp"

namespace convolt {
namespace {

// A key holds what decides the fastest algorithm, in lowered terms, so that one layer has one key however it is
// described. It leaves out the epilogue: a layer tuned alone keeps its record once a bias is fused.

std::string key_of(const LoweredNorm& norm) {
  const NormTensor& data = norm.x ? norm.x : norm.dy;
  return fmt::format("norm {} {} {} {} {} {} {} strides {} {} {} align {}", name_of(norm.pass), name_of(norm.mode),
                     name_of(norm.dtype), norm.batch, norm.channels, norm.groups, fmt::join(norm.spatial, "x"),
                     data.sample, data.channel, fmt::join(data.spatial, "x"), std::min(data.alignment, 16));
}

std::string key_of(const NormProblem& problem) { return key_of(lower(problem)); }

std::string key_of(const ConvProblem& problem) {
  if (problem.pass == Pass::backward_bias) return key_of(lower_bias_gradient(problem));
  const LoweredConv conv = lower(problem);
  std::string key = fmt::format("conv {} {} {} {} {} {}", name_of(conv.pass), name_of(conv.dtype), conv.batch,
                                conv.groups, conv.group_inputs, conv.group_outputs);
  for (const ConvAxis& axis : conv.axes) {
    key += fmt::format(" axis {} {} {} {} {} {}", axis.input, axis.output, axis.taps, axis.output > 1 ? axis.stride : 1,
                       axis.dilation, axis.pad);
  }
  for (const ConvTensor& tensor : {conv.x, conv.w, conv.y}) {
    key += fmt::format(" strides {} {} {} align {}", tensor.outer, tensor.channel, fmt::join(tensor.spatial, "x"),
                       std::min(tensor.alignment, 16));
  }
  return key;
}

std::string key_of(const GemmProblem& problem) {
  std::string key = fmt::format("gemm {}", name_of(problem.dtype));
  for (const Descriptor* descriptor : {&problem.a, &problem.b, &problem.e}) {
    const View& view = descriptor->view();
    key +=
        fmt::format(" lengths {} align {} over", fmt::join(descriptor->lengths(), "x"), std::min(view.alignment, 16));
    for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
      if (view.sizes[axis] > 1) key += fmt::format(" {}*{}", view.sizes[axis], view.strides[axis]);
    }
  }
  return key;
}

std::string key_of(const ContractionProblem& problem) { return key_of(gemm_problem(problem)); }

std::string heading(const Problem& problem, const Chip& chip) {
  return fmt::format("\nconvolt tuning record {}\n{}, {}, {} multiprocessors\n{}\n", fields_version, chip.name,
                     to_string(chip.target), chip.multiprocessors,
                     std::visit([](const auto& one) { return key_of(one); }, problem));
}

KernelCache records() { return KernelCache(cache_directory(), std::numeric_limits<std::int64_t>::max(), "tuning"); }

}  // namespace

std::optional<Algorithm> recorded_algorithm(const Problem& problem, const Chip& chip) try {
  const std::string key = heading(problem, chip);
  const auto record = records().find(digest(key));
  if (!record || !record->starts_with(key)) return std::nullopt;
  return parse_algorithm(record->substr(key.size()));
} catch (const std::exception& error) {
  log_line(fmt::format("# tuning record passed over: {}", error.what()));
  return std::nullopt;
}

bool record_algorithm(const Problem& problem, const Chip& chip, const Algorithm& algorithm) {
  const std::string key = heading(problem, chip);
  records().store(digest(key), key + describe(algorithm) + '\n');
  return recorded_algorithm(problem, chip).has_value();
}

}  // namespace convolt
