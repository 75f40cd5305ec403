// The arguments that every pipeline's kernel takes, and the kernel that adds up a split reduction.
#include "families/gemm/launch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "families/gemm/cost.hpp"
#include "problem/trace.hpp"

namespace convolt::gemm {
namespace {

using namespace tile::gemm;  // NOLINT(google-build-using-namespace): the kernels' half of this file
using tile::ceil_div;

// The cost of adding up splits, fitted as cost.hpp says.
constexpr double sum_microseconds = 0.6;
constexpr double sum_load_microseconds = 0.64;
constexpr double sum_traffic = 1.6;  // bytes of memory's rate, to each byte of partial sums
constexpr double sum_fragment_microseconds = 0.0616;

Axis table_row(const FormAxis& axis) {
  Axis row{Radix::of(axis.length)};
  for (int operand = 0; operand < GemmForm::first_d; ++operand) {
    row.strides[operand] = axis.steps[operand].offset;
    std::ranges::transform(axis.steps[operand].bounds, row.steps[operand],
                           [](std::int64_t step) { return static_cast<int>(step); });
  }
  return row;
}

Order order_of(const GemmForm& form, const Tiling& tiling) {
  const std::int64_t rows = ceil_div(extent(form.m), tiling.tile[0]);
  const std::int64_t columns = ceil_div(extent(form.n), tiling.tile[1]);
  constexpr std::int64_t widest_band = 16;
  std::int64_t band = std::min(columns, widest_band);
  while (columns % band != 0) --band;
  if (band < widest_band / 4 && columns < rows) band = columns;

  std::int64_t widest_stride = 0;
  for (const Axes* axes : {&form.m, &form.n}) {
    for (const FormAxis& axis : *axes) widest_stride = std::max(widest_stride, axis.steps[GemmForm::e].offset);
  }
  std::int64_t near = 1;
  for (auto axis = form.batch.begin(); axis != form.batch.end() && axis->steps[GemmForm::e].offset < widest_stride;
       ++axis) {
    near *= axis->length;
  }
  return {.band = Radix::of(band),
          .near_batch = Radix::of(near),
          .rows = Radix::of(rows),
          .bands = Radix::of(columns / band),
          .far_batch = Radix::of(extent(form.batch) / near),
          .splits = Radix::of(tiling.splits),
          .count = tiling.tiles(form) * tiling.splits,
          .tile_m = tiling.tile[0],
          .tile_n = tiling.tile[1]};
}

/// An integer expression of the generated source. Each result gets a variable, so that text grows with the chain.
class Symbol {
 public:
  explicit Symbol(std::int64_t value) : name_(fmt::format("i64{{{}}}", value)) {}
  Symbol(std::string name, std::string& source) : name_(std::move(name)), source_(&source) {}

  const std::string& name() const { return name_; }
  Symbol operator+(const Symbol& other) const { return apply('+', other); }
  Symbol operator*(std::int64_t value) const { return apply('*', Symbol(value)); }
  Symbol operator/(std::int64_t value) const { return apply('/', Symbol(value)); }
  Symbol operator%(std::int64_t value) const { return apply('%', Symbol(value)); }

 private:
  Symbol apply(char operation, const Symbol& other) const {
    Symbol result = source_ != nullptr ? *this : other;
    result.name_ = fmt::format("({} {} {})", name_, operation, other.name_);
    if (result.source_ == nullptr) return result;
    const std::string variable = fmt::format("v{}", result.source_->size());
    *result.source_ += fmt::format("const i64 {} = {};\n", variable, result.name_);
    return {variable, *result.source_};
  }

  std::string name_;
  std::string* source_ = nullptr;
};

std::string chain_source(const Descriptor& descriptor) {
  if (descriptor.span() == 0) return "return false;\n";
  std::string source;
  const Dims& lengths = descriptor.lengths();
  const Symbol index("offset", source);
  const Symbol row = index / lengths[2];
  const auto offset = trace<Symbol>(
      descriptor, {row / lengths[1], row % lengths[1], index % lengths[2]}, [&](const Symbol& at, std::int64_t length) {
        source += fmt::format("if ({0} < 0 || {0} >= {1}) return false;\n", at.name(), length);
        return length > 0;
      });
  return offset ? source + fmt::format("offset = {};\n", offset->name()) : source;
}

std::int64_t fragments_of(const Tiling& tiling, std::int64_t tiles) {
  return tiles * (tiling.tile[0] / fragment_side) * (tiling.tile[1] / fragment_side);
}

/// Few fragments with many splits would leave most of the chip idle, each wave with a long chain of loads.
int ways_for(std::int64_t fragments, int splits, const Chip& chip) {
  int ways = 1;
  while (ways < SumShape::waves && ways * 4 < splits && fragments * ways < chip.multiprocessors * 32) ways *= 2;
  return ways;
}

}  // namespace

std::int64_t Tiling::tiles(const GemmForm& form) const {
  return extent(form.batch) * ceil_div(extent(form.m), tile[0]) * ceil_div(extent(form.n), tile[1]);
}

Space space_of(const GemmForm& form, const Tiling& tiling) {
  Space space{.order = order_of(form, tiling), .k_axes = static_cast<int>(form.k.size())};
  std::fill_n(space.axes, max_k_axes, Axis{Radix::of(1)});
  std::ranges::transform(form.k, space.axes, table_row);
  int next = max_k_axes;
  const auto add = [&](const Axes& axes) {
    const int first = next;
    for (const FormAxis& axis : axes) space.axes[next++] = table_row(axis);
    return tile::gemm::Digits{first, next, extent(axes)};
  };
  space.batch = add(form.batch);
  space.sides[0] = add(form.m);
  space.sides[1] = add(form.n);
  for (int operand = 0; operand < GemmForm::first_d; ++operand) {
    const FormOperand& whole = form.operands[operand];
    space.origins[operand].offset = whole.origin.offset;
    std::ranges::copy(whole.origin.bounds, space.origins[operand].at);
    std::ranges::fill(space.limits[operand], 1);
    std::ranges::copy(whole.limits, space.limits[operand]);
  }
  return space;
}

Trim* add_trim(Space& space, const Task& task, int operand, std::size_t bound) {
  const auto coefficient = [&](const FormAxis& axis) { return axis.steps[operand].bounds[bound]; };
  if (std::ranges::count_if(task.form.k, coefficient) > 1) return nullptr;

  Interval kept{0, task.form.operands[operand].limits[bound] - 1};
  std::int64_t lines = operand == GemmForm::a ? space.order.tile_m : space.order.tile_n;
  bool straddled = false;
  for (const FormAxis& axis : task.side(operand)) {
    const bool last = &axis == &task.side(operand).back();
    straddled = straddled || (lines % axis.length != 0 && axis.length % lines != 0 && !last);
    if (straddled && coefficient(axis) != 0) return nullptr;
    kept.widen(-coefficient(axis) * (std::min(lines, axis.length) - 1));
    lines = std::max<std::int64_t>(lines / axis.length, 1);
  }
  const Interval range = range_of(task.form, operand, bound);
  if (range.low >= 0 && range.high < task.form.operands[operand].limits[bound]) return nullptr;

  const auto tap = std::ranges::find_if(task.form.k, coefficient);
  const bool found = tap != task.form.k.end();
  const std::int64_t step = found ? coefficient(*tap) : 1;
  space.trims[space.trim_count++] = {.operand = static_cast<tile::u8>(operand),
                                     .coordinate = static_cast<tile::u8>(bound),
                                     .axis = static_cast<signed char>(found ? tap - task.form.k.begin() : -1),
                                     .sign = static_cast<signed char>(step < 0 ? -1 : 1),
                                     .low = step < 0 ? -kept.high : kept.low,
                                     .high = step < 0 ? -kept.low : kept.high,
                                     .step = Radix::of(std::abs(step))};
  return &space.trims[space.trim_count - 1];
}

bool is_wide(const GemmForm& form, const Tiling& tiling, const Chip& chip) {
  const std::int64_t fragments = fragments_of(tiling, tiling.tiles(form));
  std::int64_t largest = std::max(tiling.tiles(form) * tiling.splits, tiling.splits > 1 ? fragments : 0);
  for (const Axes* axes : all_axes(form)) largest = std::max(largest, extent(*axes));
  for (int operand = 0; operand < GemmForm::first_d; ++operand) {
    const FormOperand& whole = form.operands[operand];
    for (std::size_t bound = 0; bound < whole.limits.size(); ++bound) {
      const Interval range = range_of(form, operand, bound);
      largest = std::max(largest, std::max(range.high, whole.limits[bound]) - std::min<std::int64_t>(range.low, 0));
    }
    std::int64_t reach = std::abs(whole.origin.offset);
    for (const Axes* axes : all_axes(form)) {
      for (const FormAxis& axis : *axes) reach += std::abs(axis.steps[operand].offset) * (axis.length - 1);
    }
    if (operand != GemmForm::e) largest = std::max(largest, reach);
  }
  return largest > chip.offset_limit / 2;  // half leaves room for tiles that overshoot
}

OutputShape output_shape(const Task& task, bool partial) {
  if (partial) return {.dtype = task.form.dtype, .partial = true};
  OutputShape shape{.dtype = task.form.dtype, .epilogue = shape_of(*task.epilogue)};
  for (int term = 0; term < shape.epilogue.term_count; ++term) {
    const auto varies = [&](const Axes& axes) { return least_stride(axes, GemmForm::first_d + term) != INT64_MAX; };
    shape.varies[term] = !varies(task.form.m) ? Varies::columns : varies(task.form.n) ? Varies::both : Varies::rows;
  }
  return shape;
}

void describe_output(OutputArguments& output, const Task& task, const Axes& along) {
  const GemmForm& form = task.form;
  output.adds_to_partials = task.continues_sums;
  output.vector_bytes = vector_bytes(form, GemmForm::e, along);
  for (std::size_t bound = 0; bound < form.operands[GemmForm::e].limits.size(); ++bound) {
    for (int side = 0; side < 2; ++side) {
      if (!moves(task.side(1 - side), GemmForm::e, bound)) output.judged[side] |= 1 << bound;
    }
  }
  tile::i64* next = output.term_strides;
  for (std::size_t d = GemmForm::first_d; d < form.operands.size(); ++d) *next++ = form.operands[d].origin.offset;
  for (const Axes* axes : {&form.batch, &form.m, &form.n}) {
    for (const FormAxis& axis : *axes) {
      for (std::size_t d = GemmForm::first_d; d < form.operands.size(); ++d) *next++ = axis.steps[d].offset;
    }
  }
}

Kernel chained_kernel(const Task& task, std::string name, std::string header, std::string_view type,
                      const std::string& shape, int threads) {
  std::string chains;
  for (std::size_t operand = 0; operand < task.form.operands.size(); ++operand) {
    if (const auto& general = task.form.operands[operand].general) {
      chains += fmt::format("if constexpr (operand == {}) {{\n{}}}\n", operand, chain_source(*general));
    }
  }
  constexpr std::string_view outline =
      "struct Chains {{\ntemplate <int operand>\nstatic bool follow(i64& offset) {{\n{}return true;\n}}\n}};";
  return {.name = std::move(name),
          .header = std::move(header),
          .type = fmt::format("gemm::{}<{}, {}>", type, shape, chains.empty() ? "gemm::NoChains" : "Chains"),
          .threads = threads,
          .prelude = chains.empty() ? "" : fmt::format(outline, chains)};
}

void add_sum_cost(Estimate& estimate, const Task& task, const Tiling& tiling, std::int64_t tiles, const Chip& chip) {
  estimate.workspace = task.workspace;
  if (tiling.splits == 1 && task.is_slice_of_k()) estimate.broken = "a reduction that is sliced must be split";
  if (tiling.splits == 1) return;
  const std::int64_t fragments = fragments_of(tiling, tiles);
  const double bytes = static_cast<double>(fragments) * tiling.splits * SumShape::wave_sum_bytes;
  if (bytes > 0x1p40) estimate.broken = "partial sums must take under a terabyte";
  if (estimate.broken) return;
  estimate.workspace += static_cast<std::size_t>(bytes);
  const double chain = ceil_div(tiling.splits, 4 * ways_for(fragments, tiling.splits, chip));
  estimate.microseconds += sum_microseconds + sum_load_microseconds * chain +
                           sum_traffic * bytes / chip.bytes_per_microsecond +
                           sum_fragment_microseconds * static_cast<double>(fragments) / chip.multiprocessors;
}

void append_sum(Program& program, const Task& task, const Tiling& tiling, const Chip& chip) {
  if (tiling.splits == 1 || task.leaves_sums) return;
  const SumShape shape{.wide = is_wide(task.form, tiling, chip), .output = output_shape(task, false)};
  ArgumentPack<SumArguments> pack;
  pack->fragments_across = Radix::of(tiling.tile[1] / fragment_side);
  pack->fragments_down = Radix::of(tiling.tile[0] / fragment_side);
  pack->fragments = fragments_of(tiling, tiling.tiles(task.form));
  pack->ways = ways_for(pack->fragments, tiling.splits, chip);
  pack->space = space_of(task.form, tiling);
  bind_output(pack, task, task.form.n);
  program.steps.emplace_back(
      pack.launch(chained_kernel(task, "convolt_gemm_sum", "families/gemm/sum.cuh", "SumSplits",
                                 constant_source("gemm::SumShape", shape), SumShape::waves * chip.target.wave_size()),
                  ceil_div(pack->fragments * pack->ways, SumShape::waves), SumShape::waves * shape.wave_bytes()));
}

}  // namespace convolt::gemm
