// The lines `batchnorm`, `groupnorm` and `instancenorm`, read and printed.
#include <fmt/format.h>

#include <algorithm>

#include "problem/checks.hpp"
#include "problem/operation.hpp"
#include "problem/words.hpp"

namespace convolt {
namespace {

enum class BatchMode { spatial, per_activation };
constexpr auto enumerators(BatchMode) { return spelled("spatial", "per_activation"); }

enum class Gradient { dx, dresidual, dscale, dbias };
constexpr auto enumerators(Gradient) { return spelled("dx", "dresidual", "dscale", "dbias"); }

/// The gradients that are set, of four flags in Gradient's order.
std::vector<Gradient> gradients(const std::array<bool, 4>& flags) {
  std::vector<Gradient> list;
  for (std::size_t index = 0; index < flags.size(); ++index) {
    if (flags[index]) list.push_back(static_cast<Gradient>(index));
  }
  return list;
}

std::vector<Gradient> usual_gradients(const NormProblem& problem) {
  return gradients({true, problem.residual.has_value(), problem.has_scale, problem.has_bias});
}

void read_mode(Words& words, NormProblem& problem) {
  if (words.first() == "batchnorm") {
    const bool spatial = words.choice("mode", BatchMode::spatial) == BatchMode::spatial;
    problem.mode = spatial ? NormMode::spatial : NormMode::per_activation;
  } else {
    problem.mode = NormMode::group;
    problem.groups =
        words.first() == "groupnorm" ? words.integer("groups") : std::max<std::int64_t>(1, problem.x.sizes[1]);
  }
}

std::string shape_text(const NormProblem& problem) {
  const std::string shape = dims_text(problem.x.sizes);
  if (problem.mode == NormMode::spatial) return "batchnorm shape=" + shape;
  if (problem.mode == NormMode::per_activation) return "batchnorm shape=" + shape + " mode=per_activation";
  if (problem.groups == problem.x.sizes[1]) return "instancenorm shape=" + shape;
  return fmt::format("groupnorm shape={} groups={}", shape, problem.groups);
}

std::string layout_text(const NormProblem& problem, Layout layout) {
  const View usual = packed(problem.x.sizes, layout);
  std::string text = fmt::format(" layout={}{}{}", name_of(layout), view_text("x", problem.x, usual),
                                 view_text("y", problem.y, usual));
  if (problem.residual) text += view_text("residual", *problem.residual, usual);
  if (!is_backward(problem.pass)) return text;
  if (problem.dx) text += view_text("dx", *problem.dx, usual);
  if (problem.dresidual) text += view_text("dresidual", *problem.dresidual, usual);
  return text;
}

std::string options_text(const NormProblem& problem) {
  const NormProblem usual;
  std::string text = activation_text(problem.activation);
  const auto add = [&](std::string_view key, const auto& value, const auto& otherwise) {
    if (value != otherwise) text += fmt::format(" {}={}", key, value);
  };
  add("residual", int{problem.residual.has_value()}, 0);
  add("scale", int{problem.has_scale}, 1);
  add("bias", int{problem.has_bias}, 1);
  add("epsilon", problem.epsilon, usual.epsilon);
  if (problem.pass == NormPass::train) {
    add("running", int{problem.updates_running}, int{problem.mode != NormMode::group});
    add("saved", int{problem.saves_statistics}, 1);
    if (problem.updates_running) add("momentum", problem.momentum, usual.momentum);
  }
  add("parameter_dtype", name_of(problem.parameter_dtype), name_of(usual.parameter_dtype));
  add("running_dtype", name_of(problem.running_dtype), name_of(usual.running_dtype));
  add("saved_dtype", name_of(problem.saved_dtype), name_of(usual.saved_dtype));

  const std::vector<Gradient> written =
      gradients({problem.dx.has_value(), problem.dresidual.has_value(), problem.has_dscale, problem.has_dbias});
  if (is_backward(problem.pass) && written != usual_gradients(problem)) {
    for (const Gradient one : written)
      text += fmt::format("{}{}", one == written[0] ? " gradients=" : ",", name_of(one));
  }
  return text;
}

}  // namespace

std::vector<Problem> read_norm(Words& words, const TextDefaults& line) {
  const Dims shape = words.dims("shape");
  if (shape.size() < 2 || shape.size() > 5) refuse("shape: is {}, but must have 2 to 5 axes", dims_text(shape));
  check_sizes("shape", shape);
  const View usual = packed(shape, line.layout);
  NormProblem problem{.dtype = line.dtype,
                      .x = words.view("x", usual),
                      .y = words.view("y", usual),
                      .activation = read_activation(words),
                      .has_scale = words.flag("scale", true),
                      .has_bias = words.flag("bias", true),
                      .saves_statistics = words.flag("saved", true),
                      .parameter_dtype = words.choice("parameter_dtype", DataType::f32),
                      .running_dtype = words.choice("running_dtype", DataType::f32),
                      .saved_dtype = words.choice("saved_dtype", DataType::f32)};
  read_mode(words, problem);
  const bool grouped = problem.mode == NormMode::group;
  problem.updates_running = words.flag("running", !grouped);
  problem.epsilon = words.real("epsilon", problem.epsilon);
  problem.momentum = words.real("momentum", problem.momentum);
  if (words.flag("residual", false)) problem.residual = words.view("residual", usual);
  for (const Gradient gradient : words.choices("gradients", usual_gradients(problem))) {
    if (gradient == Gradient::dx) problem.dx = words.view("dx", usual);
    if (gradient == Gradient::dresidual) problem.dresidual = words.view("dresidual", usual);
    problem.has_dscale |= gradient == Gradient::dscale;
    problem.has_dbias |= gradient == Gradient::dbias;
  }

  std::vector passes{NormPass::train, NormPass::backward};
  if (!grouped) passes.insert(passes.begin(), NormPass::infer);
  std::vector<Problem> problems;
  for (const NormPass pass : words.choices("pass", passes)) {
    problem.pass = pass;
    problems.emplace_back(problem);
  }
  return problems;
}

std::string text_of(const NormProblem& problem) {
  const std::string last = layout_text(problem, Layout::nhwc);
  const std::string first = layout_text(problem, Layout::nchw);
  return fmt::format("{} pass={} dtype={}{}{}", shape_text(problem), name_of(problem.pass), name_of(problem.dtype),
                     first.size() < last.size() ? first : last, options_text(problem));
}

}  // namespace convolt
