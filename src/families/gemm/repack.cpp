// Passes operands through the workspace, in an order of axes that the pipelines read or write at full speed.
#include "families/gemm/repack.hpp"

#include <algorithm>
#include <numeric>

#include "families/gemm/bands.hpp"
#include "families/gemm/cost.hpp"

namespace convolt::gemm {
namespace {

using tile::gemm::RepackShape;

constexpr std::int64_t most_elements = std::int64_t{1} << 40;
const Epilogue no_epilogue;

// Fitted as cost.hpp says.
constexpr double launch_microseconds = 3.31;
constexpr double tile_clocks = 841;
constexpr double access_clocks = 0.153;
constexpr double cached_speedup = 0.9;  // the workspace may still be in the cache

/// Gives the copy's columns the axes along which it writes, and its rows those along which it reads.
void arrange(GemmForm& form, Axes axes) {
  order_by(axes, GemmForm::e);
  const std::int64_t source_stride = least_stride(axes, GemmForm::a);
  do {
    form.n.push_back(std::move(axes.front()));
    axes.erase(axes.begin());
  } while (!axes.empty() && extent(form.n) % RepackShape::side != 0 &&
           axes[0].steps[GemmForm::a].offset != source_stride);
  order_by(axes, GemmForm::a);
  for (FormAxis& axis : axes)
    (extent(form.m) % RepackShape::side != 0 ? form.m : form.batch).push_back(std::move(axis));
}

int source_side(const GemmForm& copy) {
  return least_stride(copy.m, GemmForm::a) < least_stride(copy.n, GemmForm::a) ? 0 : 1;
}

std::array<int, 2> widths_of(const Task& copy) {
  return {vector_bytes(copy.form, GemmForm::a, copy.side(source_side(copy.form))),
          vector_bytes(copy.form, GemmForm::e, copy.form.n)};
}

constexpr Tiling copy_tiling{{RepackShape::side, RepackShape::side}};

double copy_microseconds(const Task& copy, const Chip& chip) {
  const auto [read, written] = widths_of(copy);
  const double accesses = RepackShape::side * RepackShape::side * copy.size() * (1.0 / read + 1.0 / written);
  const double clocks = static_cast<double>(tile::ceil_div(copy_tiling.tiles(copy.form), chip.multiprocessors)) *
                        (tile_clocks + access_clocks * accesses);
  const Digits rows = digits_of(copy.form.m);
  const Digits columns = digits_of(copy.form.n);
  const double memory =
      MemoryCost(copy, chip).microseconds(written_runs(copy, {columns, RepackShape::side}, {rows, RepackShape::side}));
  return launch_microseconds + soft_max(clocks / chip.clocks_per_microsecond, memory / cached_speedup);
}

/// The longest axis that no padding touches.
const FormAxis* longest_plain(const Axes& axes, int operand) {
  const FormAxis* longest = nullptr;
  for (const FormAxis& axis : axes) {
    if (is_bounded(axis) || axis.steps[operand].offset <= 0) continue;
    if (longest == nullptr || axis.length > longest->length) longest = &axis;
  }
  return longest;
}

/// Moves an operand to the workspace, with the `leads` contiguous and then the axes of `order`.
Rule relocate(Repacked& result, int operand, const std::vector<const FormAxis*>& leads,
              std::initializer_list<Axes*> order, const Chip& chip, const std::optional<Banding>& banding = {}) {
  Task& task = result.task;
  const auto dimensions = Dimensions::of(task.form, operand);
  if (!dimensions || dimensions->member(leads[0]) == nullptr) return "a repacked operand needs an axis without padding";
  std::vector<std::int64_t> strides(dimensions->list.size());
  std::int64_t count = 1;
  const auto place = [&](std::size_t index) {
    if (strides[index] != 0 || count == 0) return;
    strides[index] = count;
    count *= dimensions->list[index].size > most_elements / count ? 0 : dimensions->list[index].size;
  };
  for (const FormAxis* lead : leads) place(dimensions->member(lead)->dimension);
  count = tile::round_up(count, 16 / task.size());
  for (const Axes* axes : order) {
    for (const FormAxis& axis : *axes) {
      if (const Member* member = dimensions->member(&axis)) place(member->dimension);
    }
  }
  for (std::size_t index = 0; index < strides.size(); ++index) place(index);  // those that no axis moves
  if (count == 0) return "a repacked operand must have from 1 to 2^40 elements";

  FormOperand& whole = task.form.operands[operand];
  Task copy{{.dtype = task.form.dtype, .operands = {{.alignment = whole.alignment}, {}, {}}}, {}, &no_epilogue};
  copy.addresses[GemmForm::a] = {task.addresses[operand].operand, dimensions->base * task.size()};
  copy.form.operands[GemmForm::a].alignment =
      static_cast<int>(std::gcd(whole.alignment, copy.addresses[GemmForm::a].offset));
  copy.addresses[GemmForm::e] = task.addresses[operand] = {Address::workspace, task.workspace};
  task.workspace += tile::round_up(count * task.size(), 256);
  whole.alignment = 16;
  whole.origin.offset = 0;
  std::vector<std::int64_t> towards_padding(strides.size());
  if (banding && banding->operand == operand) {
    FormOperand& source = copy.form.operands[GemmForm::a];
    source.origin.bounds[0] = banding->first;
    source.limits = {banding->limit};
    source.bound_strides = {whole.bound_strides[banding->bound]};
    towards_padding[banding->bound] = 1;
    towards_padding[dimensions->member(&task.form.k[banding->axis])->dimension] = banding->pitch;
  }
  Axes axes;
  for (std::size_t index = 0; index < strides.size(); ++index) {
    const Dimension& dimension = dimensions->list[index];
    if (dimension.size > 1)
      axes.push_back({dimension.size, {{dimension.stride, {towards_padding[index]}}, {}, {strides[index]}}});
    if (dimension.bound >= 0) whole.bound_strides[dimension.bound] = strides[index];
    whole.origin.offset += dimension.origin * strides[index];
  }
  for (Axes* list : all_axes(task.form)) {
    for (FormAxis& axis : *list) {
      if (const Member* member = dimensions->member(&axis))
        axis.steps[operand].offset = member->coefficient * strides[member->dimension];
    }
  }
  if (operand == GemmForm::e) {
    std::swap(copy.addresses[GemmForm::a], copy.addresses[GemmForm::e]);
    std::swap(copy.form.operands[GemmForm::a], copy.form.operands[GemmForm::e]);
    for (FormAxis& axis : axes) std::swap(axis.steps[GemmForm::a], axis.steps[GemmForm::e]);
  }
  if (axes.size() > tile::gemm::max_axes - tile::gemm::max_k_axes) return "a repacked operand has too many axes";
  arrange(copy.form, std::move(axes));
  result.microseconds += copy_microseconds(copy, chip);
  (operand == GemmForm::e ? result.after : result.before).push_back(std::move(copy));
  return {};
}

}  // namespace

Repacked repack(const Task& task, const GemmAlgorithm& algorithm, bool covers_output, const Chip& chip) {
  Repacked result{.task = task};
  GemmForm& form = result.task.form;
  const std::array wanted{algorithm.repack_a, algorithm.repack_b};
  // What moves follows the order of what stays, so that their axes join.
  if (wanted[0] != Repack::none && wanted[1] == Repack::none) order_by(form.k, GemmForm::b);
  if (algorithm.repack_e) {
    if (!covers_output && !form.operands[GemmForm::e].limits.empty()) return {"a padded output is written in place"};
    order_by(form.m, GemmForm::a);
    order_by(form.n, GemmForm::b);
    const FormAxis* lead = longest_plain(form.n, GemmForm::e);
    if (wanted[1] == Repack::none && lead != nullptr && form.n[0].steps[GemmForm::b].offset == 1 &&
        !is_bounded(form.n[0]))
      lead = form.n.data();
    result.broken = relocate(result, GemmForm::e, {lead}, {&form.n, &form.m, &form.batch}, chip);
  }
  const std::optional<Banding> banding = algorithm.bands > 1 ? cut_into_bands(form, algorithm.bands) : std::nullopt;
  if (algorithm.bands > 1 && !banding) return {"bands must divide a padded axis of k"};
  const FormAxis* lead_k = longest_plain(form.k, GemmForm::a);
  for (const FormAxis& axis : form.k) {
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      if (wanted[operand] == Repack::none && axis.steps[operand] == Step{.offset = 1} && !is_bounded(axis) &&
          axis.steps[1 - operand].offset > 0)
        lead_k = &axis;
    }
  }
  // Where the longest plain axis is shorter than a step, all of them join.
  std::vector<const FormAxis*> leads = plain_k_axes(form);
  const bool both = wanted[0] == Repack::k_major && wanted[1] == Repack::k_major;
  if (!both || leads.empty() || (!banding && lead_k->length * task.size() >= 128)) leads = {lead_k};
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    if (result.broken || wanted[operand] == Repack::none) continue;
    Axes& side = result.task.side(operand);
    result.broken = relocate(result, operand,
                             wanted[operand] == Repack::k_major ? leads : std::vector{longest_plain(side, operand)},
                             {&form.k, &side, &form.batch}, chip, banding);
  }
  if (result.before.size() + result.after.size() > 0) {
    for (Axes* axes : {&form.batch, &form.m, &form.n}) order_by(*axes, GemmForm::e);
    order_by(form.k, GemmForm::a);
  }
  if (form.k.size() > tile::gemm::max_k_axes) return {"bands need room for another axis of k"};
  return result;
}

Launch copy_launch(const Task& copy) {
  const RepackShape shape{copy.size(), !copy.form.operands[GemmForm::a].limits.empty()};
  ArgumentPack<tile::gemm::RepackArguments> pack;
  pack.bind(pack->source, copy.addresses[GemmForm::a]);
  pack.bind(pack->destination, copy.addresses[GemmForm::e]);
  pack->source_side = source_side(copy.form);
  std::ranges::copy(widths_of(copy), pack->vector_bytes);
  pack->space = space_of(copy.form, copy_tiling);
  return pack.launch({.name = "convolt_gemm_repack",
                      .header = "families/gemm/repack.cuh",
                      .type = "gemm::Repack<" + constant_source("gemm::RepackShape", shape) + ">",
                      .threads = RepackShape::threads},
                     pack->space.order.count, shape.shared_bytes());
}

}  // namespace convolt::gemm
