// Turns a Hopper layout into kernel arguments.
#include "families/gemm/hopper_launch.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "families/partial_sums.hpp"

namespace convolt::gemm {
namespace {

using tile::gemm::Feed;
using tile::gemm::HopperShape;
using tile::gemm::Space;

/// The specialisation of `Wgmma` that a kernel needs. The simulator has its own model.
std::string wgmma_source(DataType dtype, int columns) {
  const int count = columns / 2;
  std::string registers;
  std::string sums;
  for (int sum = 0; sum < count; ++sum) {
    registers += fmt::format("{}%{}", sum == 0 ? "" : ",", sum);
    sums += fmt::format("{}\"+f\"(sums[{}])", sum == 0 ? "" : ",", sum);
  }
  constexpr std::string_view outline = R"(#ifndef CONVOLT_SIMULATOR
template <>
struct Wgmma<DataType::{type}, {columns}> {{
  template <int a_transposed, int b_transposed>
  static CONVOLT_INLINE void start(float* sums, u64 a, u64 b, int accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{accumulate}, 0;"
                 "wgmma.mma_async.sync.aligned.m64n{columns}k{k}.f32.{type}.{type} {{{registers}}}, %{a}, %{b}, p, 1, 1{transposes}; }}"
                 : {sums} : "l"(a), "l"(b), "r"(accumulate), "n"(a_transposed), "n"(b_transposed));
  }}
}};
#endif)";
  return fmt::format(
      outline, fmt::arg("type", name_of(dtype)), fmt::arg("columns", columns), fmt::arg("k", 32 / size_of(dtype)),
      fmt::arg("registers", registers), fmt::arg("sums", sums), fmt::arg("a", count), fmt::arg("b", count + 1),
      fmt::arg("accumulate", count + 2),
      fmt::arg("transposes", size_of(dtype) == 2 ? fmt::format(", %{}, %{}", count + 3, count + 4) : ""));
}

/// The task with the layout's digits as its axes. E's bounds become its coordinates for the copy engine, or else gain
/// one for each axis that tiles overshoot.
Task renumbered(const Task& task, const HopperPlan& plan) {
  Task result = task;
  FormOperand& e = result.form.operands[GemmForm::e];
  const auto axes_of = [&](const Digits& digits) {
    Axes axes;
    for (const Digit& digit : digits) {
      FormAxis& axis = axes.emplace_back(
          digit.axis == nullptr ? FormAxis{1, std::vector<Step>(task.form.operands.size())} : *digit.axis);
      auto& bounds = axis.steps[GemmForm::e].bounds;
      if (plan.stores) bounds = plan.stores->coordinates(digit.axis);
      const auto overshoot = std::ranges::find(plan.overshoots, digit.axis);
      if (overshoot != plan.overshoots.end()) bounds[e.limits.size() + (overshoot - plan.overshoots.begin())] = 1;
      axis.length = digit.length;
      for (Step& step : axis.steps) step = step * digit.weight;
    }
    return axes;
  };
  result.form.batch = axes_of(digits_of(task.form.batch));
  result.form.m = axes_of(plan.layout.sides[0].digits);
  result.form.n = axes_of(plan.layout.sides[1].digits);
  result.form.k = axes_of(plan.layout.k_steps);
  for (const FormAxis* axis : plan.overshoots) e.limits.push_back(axis->length);
  if (plan.stores) {
    e.limits.clear();
    e.origin.bounds = {};
    for (const Dimension& dimension : plan.stores->list) {
      e.origin.bounds[e.limits.size()] = dimension.origin;
      e.limits.push_back(dimension.size);
    }
  }
  return result;
}

/// Makes an input's coordinates those of its tensor map.
void index_input(Space& space, Feed& feed, const Task& task, const HopperPlan& plan, int operand) {
  const HopperLayout& layout = plan.layout;
  const Dimensions& input = layout.inputs[operand];
  const bool im2col = operand == layout.im2col;
  const Axes& pixels = plan.shape.majors[operand] == tile::Major::k ? task.side(operand) : task.form.k;
  const auto fill = [&](int row, const Digits& digits) {
    for (const Digit& digit : digits) {
      auto step = input.coordinates(digit.axis);
      std::int64_t weight = 1;
      for (auto axis = pixels.begin(); im2col && axis != pixels.end(); weight *= axis++->length) {
        if (&*axis == digit.axis) step = {0, 0, 0, 0, weight};
      }
      std::ranges::transform(step, space.axes[row++].steps[operand],
                             [&](std::int64_t value) { return static_cast<int>(value * digit.weight); });
    }
  };
  fill(0, layout.k_steps);
  fill(space.batch.first, digits_of(task.form.batch));
  fill(space.sides[operand].first, layout.sides[operand].digits);

  const auto rank = static_cast<int>(input.list.size());
  for (int index = 0; index < max_bounds; ++index) {
    space.origins[operand].at[index] = index < (im2col ? 1 : rank) ? input.list[index].origin : 0;
  }
  if (!im2col) return;
  feed.im2col_rank = rank;
  for (int index = 0; index < 3; ++index) {
    const Dimension spatial = index < rank - 2 ? input.list[1 + index] : Dimension{};
    feed.corner[index] = static_cast<int>(spatial.origin);
    feed.pixel_steps[index] = static_cast<int>(spatial.step);
    feed.pixel_lengths[index] = tile::Divider::by(spatial.pixels);
  }
}

void add_trims(Space& space, const Task& tiled, const HopperPlan& plan, int operand) {
  const HopperLayout& layout = plan.layout;
  if (operand == layout.im2col) return;
  const std::vector<Dimension>& list = layout.inputs[operand].list;
  for (std::size_t index = 0; index < list.size(); ++index) {
    const int bound = list[index].bound;
    const auto moves_bound = [&](const Digit& digit) { return digit.axis->steps[operand].bounds[bound] != 0; };
    if (bound < 0 || std::ranges::any_of(layout.k_inside, moves_bound)) continue;
    const bool idle = layout.share == 1 && plan.shape.majors[operand] == tile::Major::k;  // no tile would skip a step
    if (idle && moves(tiled.side(operand), operand, bound)) continue;
    if (auto* trim = add_trim(space, tiled, operand, bound)) trim->coordinate = static_cast<tile::u8>(index);
  }
}

Address base_of(const Task& task, int operand, const Dimensions& dimensions) {
  return {task.addresses[operand].operand, task.addresses[operand].offset + dimensions.base * task.size()};
}

/// Fills in what the product needs to leave the parts of its line sums, and returns the launch that adds them up.
Launch bind_line_sums(ArgumentPack<tile::gemm::HopperArguments>& pack, const Task& task, const HopperPlan& plan,
                      const LineSums& wanted, std::int64_t workspace, const Chip& chip) {
  const Address parts{Address::workspace, workspace - plan.line_sums_bytes(task)};
  const Feed& feed = pack->feeds[wanted.operand];
  const int ones_offset = pack->tables_offset - plan.shape.ones_bytes();
  pack->line_sums = {.ones = matrix_descriptor(32, 16, plan.shape.ones_bytes()) + ones_offset / 16,
                     .ones_offset = ones_offset,
                     .block_offset = HopperShape::block_rows * feed.piece_bytes / feed.piece_lines / 16,
                     .sharers = static_cast<int>(plan.sharers()),
                     .lines = static_cast<int>(extent(task.side(wanted.operand)))};
  pack.bind(pack->line_sums.parts, parts);

  ArgumentPack<tile::PartialSumsArguments> sum;
  sum->of_bias = {.parts = plan.tiling.splits * pack->line_sums.sharers,
                  .count = static_cast<int>(extent(task.form.batch)) * pack->line_sums.lines};
  sum.bind(sum->of_bias.sums, parts);
  sum.bind(sum->bias, wanted.address);
  return partial_sums_launch(sum, task.form.dtype, {}, chip);
}

}  // namespace

std::int64_t HopperPlan::tiles(const GemmForm& form) const {
  return extent(form.batch) * tile::ceil_div(extent(layout.sides[0].digits), tiling.tile[0]) *
         tile::ceil_div(extent(layout.sides[1].digits), tiling.tile[1]);
}

std::int64_t HopperPlan::sharers() const {
  if (shape.summed == tile::gemm::Input::a) return tile::ceil_div(extent(layout.sides[1].digits), tiling.tile[1]);
  return tile::round_up(extent(layout.sides[0].digits), tiling.tile[0]) / shape.rows();
}

std::int64_t HopperPlan::line_sums_bytes(const Task& task) const {
  const Axes& lines = task.side(static_cast<int>(shape.summed) - 1);
  return tiling.splits * sharers() * extent(task.form.batch) * extent(lines) * std::int64_t{sizeof(float)};
}

int HopperPlan::output_bytes() const {
  return HopperShape::consumers * (staged_units * shape.unit_bytes() + shape.table_bytes()) + shape.ones_bytes() +
         shape.office_bytes();
}

void append_hopper(Program& program, const Task& task, const HopperPlan& plan, std::size_t workspace,
                   const Chip& chip) {
  const Task tiled = renumbered(task, plan);
  const HopperShape& shape = plan.shape;
  const bool sums_lines = shape.summed != tile::gemm::Input::none;
  ArgumentPack<tile::gemm::HopperArguments> pack;
  pack->space = space_of(tiled.form, plan.tiling);
  int offset = 0;
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    const Dimensions& input = plan.layout.inputs[operand];
    Feed& feed = pack->feeds[operand] = plan.layout.feeds[operand];
    feed.offset = offset;
    offset += feed.stages.divisor * feed.stage_bytes;
    if (!sums_lines) add_trims(pack->space, tiled, plan, operand);
    index_input(pack->space, feed, task, plan, operand);
    pack.bind(pack->maps[operand], base_of(task, operand, input), input.spec());
  }
  std::ranges::copy(plan.layout.block_offsets, pack->block_offsets);
  pack->staged_units = plan.staged_units;
  pack->staging_offset = offset;
  pack->tables_offset = offset + HopperShape::consumers * plan.staged_units * shape.unit_bytes() + shape.ones_bytes();
  pack->office_offset = pack->tables_offset + HopperShape::consumers * shape.table_bytes();
  if (plan.stores) pack.bind(pack->maps[GemmForm::e], base_of(task, GemmForm::e, *plan.stores), plan.stores->spec());
  bind_output(pack, tiled, tiled.side(shape.transposed ? 0 : 1));

  Kernel kernel{.name = fmt::format("convolt_gemm_{}_{}x{}", shape.ping_pong ? "ping_pong" : "cooperative",
                                    shape.rows() * (shape.ping_pong ? 1 : 2), shape.columns),
                .header = "families/gemm/hopper.cuh",
                .type = fmt::format("gemm::Hopper<{}>", constant_source("gemm::HopperShape", shape)),
                .threads = HopperShape::threads,
                .prelude = wgmma_source(shape.dtype, shape.columns)};
  std::optional<Launch> line_sums;
  if (sums_lines && task.line_sums) {
    kernel.prelude += '\n' + wgmma_source(shape.dtype, HopperShape::ones_columns);
    line_sums = bind_line_sums(pack, task, plan, *task.line_sums, static_cast<std::int64_t>(workspace), chip);
  }
  const std::int64_t blocks = std::min<std::int64_t>(pack->space.order.count, chip.multiprocessors);
  pack->blocks = tile::Divider::by(blocks);
  program.steps.emplace_back(pack.launch(std::move(kernel), blocks, offset + plan.output_bytes()));
  append_sum(program, tiled, plan.tiling, chip);
  if (line_sums) program.steps.emplace_back(*std::move(line_sums));
}

}  // namespace convolt::gemm
