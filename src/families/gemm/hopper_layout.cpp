// Lays a task out for the copy engine and wgmma: the boxes that tiles cover, and the shape of each stage.
#include "families/gemm/hopper_layout.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace convolt::gemm {
namespace {

using tile::Major;
using tile::gemm::Feed;
using tile::gemm::HopperShape;

constexpr int line_limit = 128;  // bytes: the widest swizzle
constexpr int core_lines = 8;    // wgmma reads lines in groups of this many

const FormAxis* contiguous_axis(const Axes& axes, int operand) {
  const auto found = std::ranges::find_if(axes, [&](const FormAxis& axis) { return axis.steps[operand].offset == 1; });
  return found == axes.end() ? nullptr : &*found;
}

/// The first bound that an axis moves, or `max_bounds`.
std::size_t bound_of(const FormAxis& axis, int operand) {
  const auto& bounds = axis.steps[operand].bounds;
  return std::ranges::find_if(bounds, std::identity{}) - bounds.begin();
}

std::int64_t step_of(const FormAxis& axis, int operand) {
  const std::size_t bound = bound_of(axis, operand);
  return bound == max_bounds ? 1 : axis.steps[operand].bounds[bound];
}

/// The length of the run that the first axis begins in an operand.
std::int64_t first_run(const Axes& axes, int operand) {
  std::int64_t run = 1;
  for (const FormAxis& axis : axes) {
    if (axis.steps[operand] != Step{.offset = axes[0].steps[operand].offset * run}) return run == 1 ? axis.length : run;
    run *= axis.length;
  }
  return run;
}

bool fits_box(const FormAxis& axis, int operand, std::int64_t side) {
  const std::int64_t step = step_of(axis, operand);
  return side == 1 || (axis.steps[operand].offset > 0 && step <= 8 && side * step <= 256);
}

}  // namespace

tile::u64 matrix_descriptor(int width, std::int64_t leading, std::int64_t between_cores) {
  const tile::u64 swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
  return swizzle << 62 | static_cast<tile::u64>(between_cores / 16) << 32 | static_cast<tile::u64>(leading / 16) << 16;
}

HopperLayouts::HopperLayouts(Task& task) : task_(task) {
  const GemmForm& form = task.form;
  if (task.is_general() || extent(form.k) <= 1) broken_ = "the copy engine needs strides, and a reduction";
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    if (const FormAxis* lead = contiguous_axis(form.k, operand)) {
      if (lead_k_ != nullptr && lead_k_ != lead) broken_ = "A and B must be contiguous along the same axis of k";
      lead_k_ = lead;
    } else {
      majors_[operand] = Major::mn;
      order_by(task.side(operand), operand);
      if (contiguous_axis(task.side(operand), operand) == nullptr) broken_ = "a box's rows must be contiguous";
      if (task.size() != 2) broken_ = "wgmma takes tf32 only when it is contiguous along k";
    }
    const Axes& side = task.side(operand);
    if (side.empty() || !Dimensions::of(form, operand)) broken_ = "the copy engine needs a matrix with plain padding";
    one_run_[operand] = first_run(side, operand) == extent(side);
    for (std::size_t bound = 0; bound < form.operands[operand].limits.size(); ++bound) {
      if (windowed_ < 0 && moves(side, operand, bound)) windowed_ = operand;
    }
  }
  if (windowed_ < 0) return;
  const bool k_major = majors_[windowed_] == Major::k;
  for (const FormAxis& pixels : k_major ? task.side(windowed_) : form.k) {
    for (const FormAxis& taps : k_major ? form.k : task.side(windowed_)) {
      const std::size_t bound = bound_of(taps, windowed_);
      if (bound < max_bounds && bound == bound_of(pixels, windowed_) && step_of(pixels, windowed_) == 1 &&
          step_of(taps, windowed_) > 0 && &taps != (k_major ? lead_k_ : task.side(windowed_).data())) {
        windows_.push_back({&pixels, &taps});
      }
    }
  }
}

double HopperLayouts::halo_of(const Window& window) const {
  return static_cast<double>((window.taps->length - 1) * step_of(*window.taps, windowed_));
}

const HopperLayouts::Rows& HopperLayouts::rows_for(int operand, int count, Gather gather) const {
  const auto [place, fresh] = rows_.try_emplace({operand, count, gather}, Rows{{{}, INFINITY}});
  Rows& best = place->second;
  if (!fresh) return best;
  const Axes& axes = task_.side(operand);
  std::vector<Window> halo;
  const SideCost cost = [&](const FormAxis& axis, std::int64_t side) -> double {
    if (!fits_box(axis, operand, side)) return INFINITY;
    const std::size_t bound = bound_of(axis, operand);
    // All slices of k must number their sums alike, so their boxes may not depend on where padding lies.
    double factor = bound < max_bounds && !task_.is_slice_of_k() ? kept_share(task_, operand, bound, side) : 1;
    if (axis.steps[GemmForm::e].offset == 1) factor *= 1 + 4.0 / static_cast<double>(side);  // short stores
    for (const Window& window : halo) {
      if (window.pixels != &axis) continue;
      const double lines = static_cast<double>(side) + halo_of(window);
      factor *= lines > 256 ? INFINITY : 1 + 0.25 * lines / static_cast<double>(side * window.taps->length);
    }
    return std::max(factor, 1e-3);
  };
  if (gather == Gather::box) best.box = cheapest_box(axes, count, nullptr, cost);
  for (std::size_t index = 0; index < windows_.size() && gather == Gather::strip; ++index) {
    halo = {windows_[index]};
    PricedBox box = cheapest_box(axes, count, halo[0].pixels, cost);
    if (box.cost < best.box.cost) best = {std::move(box), halo};
  }
  if (gather == Gather::patch && windows_.size() >= 2) {
    // Lines are evenly spaced only in groups of 8 along the first axis, and only until the second one ends.
    halo = {windows_[0], windows_[1]};
    const auto offer = [&](const Digits& sides) {
      double total = 1;
      for (const FormAxis& axis : axes) total *= side_cost(axis, Boxed{sides}.side(&axis), cost);
      if (total < best.box.cost) best = {{sides, total}, halo};
    };
    offer({{halo[0].pixels, core_lines}, {halo[1].pixels, count / core_lines}});
    for (const FormAxis& third : axes) {
      if (operand != GemmForm::a || &third == halo[0].pixels || &third == halo[1].pixels) continue;
      for (int blocks = 2; count % (blocks * HopperShape::block_rows) == 0; blocks *= 2) {
        offer({{halo[0].pixels, core_lines}, {halo[1].pixels, count / core_lines / blocks}, {&third, blocks}});
      }
    }
  }
  return best;
}

Rule HopperLayouts::tile_k(HopperLayout& layout, const GemmAlgorithm& algorithm, Window& strip) const {
  const Axes& k = task_.form.k;
  const bool pixels_along_k = windowed_ >= 0 && majors_[windowed_] == Major::mn;
  if (pixels_along_k && algorithm.gather == Gather::patch) return "a patch needs pixels as rows";
  if (pixels_along_k && algorithm.gather == Gather::im2col) {
    if (first_run(k, 1 - windowed_) != extent(k) || is_bounded(k[0].steps[1 - windowed_])) {
      return "im2col along k needs the other operand packed";
    }
    layout.k_inside = {{k.data(), algorithm.tile_k}};
    layout.k_steps = {{k.data(), tile::ceil_div(extent(k), algorithm.tile_k), algorithm.tile_k}};
    return {};
  }
  if (pixels_along_k && algorithm.gather == Gather::strip) {
    for (const Window& window : windows_) {
      const bool fits = lead_k_ == nullptr || window.pixels == lead_k_;
      if (fits && (strip.taps == nullptr || window.taps->length >= strip.taps->length)) strip = window;
    }
    if (strip.taps == nullptr) return "a halo needs unit stride";
  }

  // Past the end of a bounded axis lie real elements, which would spread a NaN, and taps that a phase lacks.
  const SideCost cost = [&](const FormAxis& axis, std::int64_t side) -> double {
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      const std::size_t bound = bound_of(axis, operand);
      const bool exact = bound == max_bounds || (axis.length % side == 0 && !moves(task_.form.batch, operand, bound));
      if (side > 1 && (!exact || !fits_box(axis, operand, side))) return INFINITY;
    }
    return &axis == strip.pixels ? 1 + 0.25 * step_of(*strip.taps, windowed_) / static_cast<double>(side) : 1;
  };
  const PricedBox box = lead_k_ == nullptr ? cheapest_box(k, algorithm.tile_k, strip.pixels, cost)
                                           : PricedBox{{{lead_k_, algorithm.tile_k}}, cost(*lead_k_, algorithm.tile_k)};
  if (std::isinf(box.cost)) return "a step's box must divide the padded axes of k";
  Boxed split = boxed(k, box.sides);
  layout.k_inside = std::move(split.inside);
  layout.k_steps = std::move(split.outside);
  return {};
}

Dimensions HopperLayouts::dimensions(const HopperLayout& layout, int operand) const {
  const auto if_flat = [&](int side) { return layout.sides[side].flat ? &task_.side(side) : nullptr; };
  if (operand == layout.im2col) return *Dimensions::of(task_.form, operand);
  const bool flat_k = layout.im2col >= 0 && majors_[layout.im2col] == Major::mn;
  return *Dimensions::of(task_.form, operand, {if_flat(0), if_flat(1), flat_k ? &task_.form.k : nullptr});
}

Rule HopperLayouts::feed_k_major(HopperLayout& layout, const GemmAlgorithm& algorithm, int operand) const {
  const int lines = operand == GemmForm::a ? algorithm.tile_m : algorithm.tile_n;
  const auto width = static_cast<int>(std::bit_ceil<unsigned>(algorithm.tile_k * task_.size()));
  if (width > line_limit) return "a step of a K-major operand takes at most 128 bytes";
  const Gather gather = operand == windowed_ ? algorithm.gather : Gather::box;
  HopperLayout::Side& side = layout.sides[operand];
  side = {digits_of(task_.side(operand)),
          gather == Gather::im2col || (gather == Gather::box && operand != windowed_ && one_run_[operand])};
  std::span<const Window> halo;
  Boxed box;
  if (!side.flat) {
    const Rows& rows = rows_for(operand, lines, gather);
    if (std::isinf(rows.box.cost)) return "no box of the tile's size fits the copy engine";
    halo = rows.halo;
    box = boxed(task_.side(operand), rows.box.sides);
    side.digits = box.all();
    for (const FormAxis& axis : task_.side(operand)) {
      const std::size_t bound = bound_of(axis, operand);
      if (bound < max_bounds) layout.share *= kept_share(task_, operand, bound, box.side(&axis));
    }
  }

  Dimensions& input = layout.inputs[operand] = dimensions(layout, operand);
  if (const Rule rule = input.take(layout.k_inside, width / task_.size(), true)) return rule;
  input.list[0].needs_its_end = input.list[0].size % algorithm.tile_k != 0;
  if (input.list[0].stride != 1) return "a box's rows must be contiguous";
  if (gather == Gather::im2col) {
    if (const Rule rule = input.take_pixels(task_.side(operand), lines)) return rule;
  } else {
    if (const Rule rule = input.take(side.digits, lines, false)) return rule;
    for (const Window& window : halo) {
      if (const Rule rule = input.widen(window.taps, window.taps->length)) return rule;
    }
    if (const Rule rule = input.settle(5)) return rule;
  }

  Feed& feed = layout.feeds[operand];
  feed = {.pieces = tile::Divider::by(1),
          .piece_lines = lines,
          .piece_bytes = static_cast<int>(input.box_bytes()),
          .depth_offset = 2};
  const auto place_of = [&](std::int64_t line) {
    if (gather != Gather::patch) return line * width;
    std::int64_t place = 0;
    for (const Digit& digit : box.inside)
      place += std::exchange(line, line / digit.length) % digit.length * input.pitch(digit.axis);
    return place;
  };
  feed.descriptor = matrix_descriptor(width, 16, place_of(core_lines));
  for (int block = 0; operand == GemmForm::a && block * HopperShape::block_rows < lines; ++block) {
    layout.block_offsets[block] = static_cast<int>(place_of(block * HopperShape::block_rows) / 16);
  }
  if (halo.empty()) return {};

  layout.held = operand;
  Digits steps(HopperShape::held_axes, {nullptr, 1});
  for (std::size_t index = 0; index < halo.size(); ++index) {
    steps[index] = {halo[index].taps, halo[index].taps->length};
    feed.tap_offsets[index] = static_cast<int>(input.pitch(halo[index].taps) / 16);
    layout.taps *= halo[index].taps->length;
    std::erase_if(layout.k_steps, [&](const Digit& digit) { return digit.axis == halo[index].taps; });
  }
  layout.k_steps.insert(layout.k_steps.begin(), steps.begin(), steps.end());
  return {};
}

Rule HopperLayouts::feed_mn_major(HopperLayout& layout, const GemmAlgorithm& algorithm, int operand,
                                  const Window& strip) const {
  const int lines = operand == GemmForm::a ? algorithm.tile_m : algorithm.tile_n;
  const Axes& axes = task_.side(operand);
  const bool has_strip = operand == windowed_ && strip.taps != nullptr;
  const std::int64_t run = operand == windowed_ ? axes[0].length : first_run(axes, operand);

  // A stage is a row of slabs. Wide ones make long requests, narrow ones waste less past the end of a run.
  const auto waste = [&](int slab) {
    const std::int64_t taps = has_strip ? strip.taps->length : 1;
    const double padded = static_cast<double>(run == extent(axes) ? run : tile::round_up(run, slab)) *
                          static_cast<double>(has_strip ? tile::round_up(taps, lines / slab) : 1);
    return lines % slab != 0 ? INFINITY : padded * (1 + 8.0 / slab);
  };
  const int slab = std::ranges::min({64, 32, 16}, {}, waste);
  const int slabs = lines / slab;
  HopperLayout::Side& side = layout.sides[operand];
  // Slabs past the end wrap around, and a copy must still begin at a multiple of 16 bytes.
  const bool wraps_aligned = run == extent(axes) && run * task_.size() % 16 == 0;
  side = {digits_of(axes), !has_strip && (run % slab == 0 || wraps_aligned)};
  if (!side.flat)
    side.digits = boxed(axes, {{axes.data(), slab}, {has_strip ? strip.taps : nullptr, has_strip ? slabs : 1}}).all();

  Dimensions& input = layout.inputs[operand] = dimensions(layout, operand);
  if (const Rule rule = input.take(side.digits, slab, false)) return rule;
  if (input.boxed() != 1) return "a box's rows must be contiguous";
  if (operand == layout.im2col) {
    if (const Rule rule = input.take_pixels(task_.form.k, algorithm.tile_k)) return rule;
  } else {
    if (const Rule rule = input.take(layout.k_inside, algorithm.tile_k, true)) return rule;
    if (const Rule rule = has_strip ? input.widen(strip.taps, slabs) : Rule()) return rule;
    if (const Rule rule = input.settle(5)) return rule;
  }

  // In a strip the slabs are one and the same, each a tap further on.
  const int width = slab * task_.size();
  const std::int64_t between_slabs = has_strip ? input.pitch(strip.taps) : input.box_bytes();
  layout.feeds[operand] = {.pieces = tile::Divider::by(has_strip ? 1 : slabs),
                           .piece_lines = slab,
                           .piece_bytes = static_cast<int>(input.box_bytes()),
                           .descriptor = matrix_descriptor(width, between_slabs, core_lines * width),
                           .depth_offset = width};  // 16 lines, in units of 16 bytes
  for (int block = 0; operand == GemmForm::a && block * HopperShape::block_rows < lines; ++block) {
    layout.block_offsets[block] = static_cast<int>(block * HopperShape::block_rows / slab * between_slabs / 16);
  }
  return {};
}

Rule HopperLayouts::lay_out(HopperLayout& layout, const GemmAlgorithm& algorithm) const {
  if (broken_) return broken_;
  if (windowed_ < 0 && algorithm.gather != Gather::box) return "only a convolution has a choice of gather";
  layout.im2col = algorithm.gather == Gather::im2col ? windowed_ : -1;
  Window strip{};
  if (const Rule rule = tile_k(layout, algorithm, strip)) return rule;
  for (const int operand : {GemmForm::a, GemmForm::b}) {
    const Rule rule = majors_[operand] == Major::k ? feed_k_major(layout, algorithm, operand)
                                                   : feed_mn_major(layout, algorithm, operand, strip);
    if (rule) return rule;
  }
  return {};
}

bool HopperLayouts::is_clipped(const FormAxis& axis) const {
  const std::size_t bound = bound_of(axis, GemmForm::e);
  return bound < max_bounds &&
         range_of(task_.form, GemmForm::e, bound).low + step_of(axis, GemmForm::e) * axis.length >=
             task_.form.operands[GemmForm::e].limits[bound];
}

std::optional<Dimensions> HopperLayouts::stores(const HopperLayout& layout, bool transposed, int rows,
                                                int columns) const {
  if (!Dimensions::of(task_.form, GemmForm::e)) return std::nullopt;
  Dimensions e = dimensions(layout, GemmForm::e);
  if (e.take(layout.sides[transposed ? 0 : 1].digits, transposed ? rows : columns, true) || e.boxed() != 1 ||
      e.take(layout.sides[transposed ? 1 : 0].digits, transposed ? columns : rows, true)) {
    return std::nullopt;
  }
  // Tiles overshoot along axes that a store's box does not cover, too.
  for (const HopperLayout::Side& side : layout.sides) {
    for (const Digit& digit : side.digits) {
      if (is_bounded(digit.axis->steps[GemmForm::e]) && !is_clipped(*digit.axis)) return std::nullopt;
      if (digit.length * digit.weight > digit.axis->length) e.keep_end(digit.axis);
    }
  }
  for (std::size_t bound = 0; bound < task_.form.operands[GemmForm::e].limits.size(); ++bound) {
    if (range_of(task_.form, GemmForm::e, bound).low < 0) return std::nullopt;  // a store may not begin there
  }
  if (e.settle(5) || e.list[0].size * task_.size() % 16 != 0) return std::nullopt;
  return e;
}

}  // namespace convolt::gemm
