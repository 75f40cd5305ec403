// A normalisation as text and as bytes.
#include <fmt/ranges.h>

#include "problem/norm.hpp"

namespace convolt {

std::string to_string(const NormProblem& problem) {
  const bool grouped = problem.mode == NormMode::group;
  return fmt::format("{} shape={} {} pass={} dtype={} layout={}", grouped ? "groupnorm" : "batchnorm",
                     fmt::join(problem.x.sizes, "x"),
                     grouped ? fmt::format("groups={}", problem.groups) : fmt::format("mode={}", name_of(problem.mode)),
                     name_of(problem.pass), name_of(problem.dtype), name_of(layout_of(problem.x)));
}

std::string identity(const NormProblem& p) {
  std::string bytes;
  const auto add = [&](const auto&... values) {
    (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  };
  const auto add_view = [&](const View* view) {
    add(view != nullptr);
    if (view == nullptr) return;
    for (const Dims* dims : {&view->sizes, &view->strides}) {
      add(dims->size());
      for (const std::int64_t value : *dims) add(value);
    }
    add(view->alignment);
  };
  add(p.pass, p.mode, p.dtype, p.groups, p.activation, p.epsilon, p.momentum, p.has_scale, p.has_bias,
      p.updates_running, p.saves_statistics, p.parameter_dtype, p.running_dtype, p.saved_dtype, p.has_dscale,
      p.has_dbias);
  add_view(&p.x);
  add_view(&p.y);
  for (const auto* view : {&p.residual, &p.dx, &p.dresidual}) add_view(*view ? &**view : nullptr);
  return bytes;
}

}  // namespace convolt
