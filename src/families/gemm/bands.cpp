// Picks an axis to cut into bands, and a number of them.
#include "families/gemm/bands.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tile/base.cuh"

namespace convolt::gemm {
namespace {

struct Cut {
  std::size_t axis;
  int operand;
  std::size_t bound;
  double traffic;  // of the windowed operand's copy, beside that of a plain one
};

std::optional<Cut> cheapest_cut(const GemmForm& form, int bands) {
  std::optional<Cut> best;
  for (const auto& [index, axis] : std::views::enumerate(form.k)) {
    const int operand = is_bounded(axis.steps[GemmForm::a]) ? GemmForm::a : GemmForm::b;
    const Step& step = axis.steps[operand];
    const auto* moved = std::ranges::find_if(step.bounds, std::identity{});
    if (axis.length % bands != 0 || std::ranges::count_if(step.bounds, std::identity{}) != 1 || *moved < 0 ||
        step.offset <= 0 || is_bounded(axis.steps[1 - operand]) || axis.steps[1 - operand].offset <= 0) {
      continue;
    }
    const std::size_t bound = moved - step.bounds.begin();
    const Interval range = range_of(form, operand, bound);
    const auto whole = static_cast<double>(axis.length * *moved);
    const double halo = static_cast<double>(range.high + 1 - range.low) - whole;
    // Bands of a contiguous axis are short runs.
    const double gaps = form.operands[operand].bound_strides[bound] == 1 ? 64 : 0;
    const double traffic = 1 + (std::max(halo, 0.0) + gaps) * bands / whole;
    if (!best || traffic < best->traffic) best = {static_cast<std::size_t>(index), operand, bound, traffic};
  }
  return best;
}

}  // namespace

std::vector<const FormAxis*> plain_k_axes(const GemmForm& form) {
  std::vector<const FormAxis*> plain;
  for (const FormAxis& axis : form.k) {
    if (!is_bounded(axis) && axis.steps[GemmForm::a].offset > 0 && axis.steps[GemmForm::b].offset > 0)
      plain.push_back(&axis);
  }
  return plain;
}

std::vector<int> band_choices(const GemmForm& form) {
  constexpr int most_bands = 64;
  constexpr std::size_t most_choices = 2;
  constexpr double copy_share = 0.1;  // of the product's time, roughly
  const std::int64_t step = 128 / size_of(form.dtype);
  std::int64_t plain = 1;
  for (const FormAxis* axis : plain_k_axes(form)) plain *= axis->length;
  const auto waste = [&](std::int64_t run) {
    return static_cast<double>(tile::round_up(run, step)) / static_cast<double>(run);
  };
  std::vector<std::pair<double, int>> priced;
  for (int bands = 2; bands <= most_bands && waste(plain) > 1.2; ++bands) {
    const auto cut = cheapest_cut(form, bands);
    if (cut && waste(plain * bands) < waste(plain))
      priced.emplace_back(waste(plain * bands) + copy_share * cut->traffic, bands);
  }
  std::ranges::sort(priced);
  return {std::from_range, priced | std::views::values | std::views::take(most_choices)};
}

std::optional<Banding> cut_into_bands(GemmForm& form, int bands) {
  const auto cut = cheapest_cut(form, bands);
  if (!cut) return std::nullopt;
  FormAxis& inner = form.k[cut->axis];
  inner.length /= bands;
  FormAxis band{bands, inner.steps};
  for (Step& step : band.steps) step = step * inner.length;
  const std::int64_t pitch = std::exchange(band.steps[cut->operand].bounds[cut->bound], 0);
  if (inner.length == 1) form.k.erase(form.k.begin() + static_cast<std::ptrdiff_t>(cut->axis));
  form.k.push_back(std::move(band));

  FormOperand& whole = form.operands[cut->operand];
  const Interval range = range_of(form, cut->operand, cut->bound);
  whole.origin.bounds[cut->bound] -= range.low;
  return Banding{.operand = cut->operand,
                 .bound = cut->bound,
                 .axis = form.k.size() - 1,
                 .first = range.low,
                 .pitch = pitch,
                 .limit = std::exchange(whole.limits[cut->bound], range.high + 1 - range.low)};
}

}  // namespace convolt::gemm
