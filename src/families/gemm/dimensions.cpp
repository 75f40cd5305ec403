// An operand as a plain tensor again: the dimensions that its axes index, and how the copy engine takes boxes of them.
#include "families/gemm/dimensions.hpp"

#include <algorithm>
#include <numeric>

namespace convolt::gemm {

Digits digits_of(const Axes& axes) {
  Digits digits;
  digits.reserve(2 * axes.size());
  for (const FormAxis& axis : axes) digits.push_back({&axis, axis.length});
  return digits;
}

std::int64_t extent(const Digits& digits) {
  std::int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.length;
  return product;
}

std::optional<Dimensions> Dimensions::of(const GemmForm& form, int operand, std::initializer_list<const Axes*> flat) {
  const FormOperand& whole = form.operands[operand];
  if (whole.general) return std::nullopt;
  Dimensions all;
  all.dtype_ = operand == GemmForm::e ? storage_of(form.dtype) : form.dtype;
  all.alignment_ = whole.alignment;
  all.base = whole.origin.offset;
  all.list.reserve(12);
  all.members.reserve(12);
  for (int bound = 0; bound < std::ssize(whole.limits); ++bound) {
    all.list.push_back({whole.limits[bound], whole.bound_strides[bound], whole.origin.bounds[bound], bound});
    all.base -= whole.origin.bounds[bound] * whole.bound_strides[bound];
  }
  for (const Axes* axes : all_axes(form)) {
    bool may_continue = false;
    for (const FormAxis& axis : *axes) {
      const Step& step = axis.steps[operand];
      const auto bounds = std::ranges::count_if(step.bounds, std::identity{});
      if (bounds == 1) {
        const auto bound = static_cast<int>(std::ranges::find_if(step.bounds, std::identity{}) - step.bounds.begin());
        if (step.offset != step.bounds[bound] * whole.bound_strides[bound]) return std::nullopt;
        all.members.push_back({&axis, bound, step.bounds[bound]});
      } else if (bounds > 1) {
        return std::nullopt;
      } else if (may_continue && step.offset == all.list.back().stride * all.list.back().size) {
        all.members.push_back({&axis, all.members.back().dimension, all.list.back().size});
        all.list.back().size *= axis.length;
      } else if (step.offset != 0) {
        const bool reversed = step.offset < 0;
        all.members.push_back({&axis, static_cast<int>(all.list.size()), reversed ? -1 : 1});
        all.list.push_back({axis.length, std::abs(step.offset), reversed ? axis.length - 1 : 0});
        all.base -= all.list.back().origin * all.list.back().stride;
      }
      may_continue = bounds == 0 && step.offset > 0 && std::ranges::contains(flat, axes);
    }
  }
  return all;
}

const Member* Dimensions::member(const FormAxis* axis) const {
  const auto found = std::ranges::find(members, axis, &Member::axis);
  return found == members.end() ? nullptr : &*found;
}

void Dimensions::move(int from, int to) {
  std::rotate(list.begin() + to, list.begin() + from, list.begin() + from + 1);
  for (Member& one : members) {
    one.dimension = one.dimension == from ? to : one.dimension + (one.dimension >= to && one.dimension < from ? 1 : 0);
  }
}

Rule Dimensions::take(std::span<const Digit> digits, std::int64_t count, bool exact) {
  while (count > 1) {
    const Member* first = digits.empty() ? nullptr : member(digits[0].axis);
    if (first == nullptr || first->coefficient < 0) return "the copy engine cannot broadcast or reverse a box";
    if (first->dimension < boxed_) return "a box takes one run of each dimension";
    const std::int64_t step = first->coefficient * digits[0].weight;
    std::int64_t run = 1;
    for (; !digits.empty(); digits = digits.subspan(1)) {
      const Member* next = member(digits[0].axis);
      if (next == nullptr || next->dimension != first->dimension || next->coefficient * digits[0].weight != step * run)
        break;
      run *= digits[0].length;
    }
    const std::int64_t part = digits.empty() ? count : std::min(run, count);
    if (!digits.empty() && (run % part != 0 || count % part != 0)) return "a tile must be one box of each operand";
    move(first->dimension, boxed_);
    Dimension& dimension = list[boxed_++];
    dimension.box = part * step;
    dimension.step = step;
    dimension.needs_its_end = exact && dimension.size % part != 0;
    count /= part;
  }
  return {};
}

Rule Dimensions::widen(const FormAxis* axis, std::int64_t count) {
  const Member* tap = member(axis);
  if (tap == nullptr || tap->coefficient < 0 || list[tap->dimension].step != 1) return "a halo needs unit stride";
  if (tap->dimension >= boxed_) {
    move(tap->dimension, boxed_);
    list[boxed_++].box = 1;
  }
  list[tap->dimension].box += tap->coefficient * (count - 1);
  return {};
}

std::int64_t Dimensions::pitch(int dimension) const {
  std::int64_t bytes = size_of(dtype_);
  for (int index = 0; index < dimension; ++index) bytes *= list[index].box / list[index].step;
  return bytes;
}

std::int64_t Dimensions::pitch(const FormAxis* axis) const {
  const Member* one = member(axis);
  return pitch(one->dimension) * one->coefficient / list[one->dimension].step;
}

bool Dimensions::fold(int from) {
  const Dimension source = list[from];
  if (source.bound >= 0 || source.needs_its_end) return false;
  for (int to = static_cast<int>(list.size()) - 1; to >= 0; --to) {
    Dimension& target = list[to];
    const std::int64_t stride = std::gcd(source.stride, target.stride);
    if (to == from || target.bound >= 0 || target.needs_its_end || (to < boxed_ && stride != target.stride)) continue;
    const std::int64_t size = ((source.size - 1) * source.stride + (target.size - 1) * target.stride) / stride + 1;
    if (size > INT32_MAX / 2) continue;
    for (Member& one : members) {
      if (one.dimension == from || one.dimension == to)
        one = {one.axis, to, one.coefficient * list[one.dimension].stride / stride};
      if (one.dimension > from) --one.dimension;
    }
    target.origin = (source.origin * source.stride + target.origin * target.stride) / stride;
    target.size = size;
    target.stride = stride;
    list.erase(list.begin() + from);
    return true;
  }
  return false;
}

Rule Dimensions::settle(std::size_t rank) {
  if (list[0].stride != 1 || list[0].step != 1) return "a box's rows must be contiguous";
  const int vector = 16 / size_of(dtype_);
  // The axis that runs along a box's rows moves only by whole boxes.
  const auto shifts_rows = [&](const Member& one) { return one.dimension == 0 && one.coefficient % vector != 0; };
  if (alignment_ < 16 || base % vector != 0 || list[0].origin % vector != 0 ||
      (list[0].bound >= 0 && std::ranges::count_if(members, shifts_rows) > 1) ||
      std::any_of(list.begin() + 1, list.end(), [&](const Dimension& one) { return one.stride % vector != 0; })) {
    return "the copy engine needs rows aligned to 16 bytes";
  }
  for (int from = static_cast<int>(list.size()) - 1; list.size() > rank && from >= boxed_; --from) fold(from);
  if (list.size() > rank) return "the copy engine takes at most five dimensions";
  for (const Dimension& dimension : list) {
    if (dimension.size < 1 || dimension.size > INT32_MAX / 2 || dimension.stride < 0 || dimension.stride >> 38 != 0) {
      return "the copy engine's coordinates have 32 bits";
    }
    if (dimension.step > 8 || dimension.box > 256) return "a box spans at most 256, in steps of at most 8";
  }
  return {};
}

Rule Dimensions::take_pixels(const Axes& pixels, int count) {
  for (const FormAxis& axis : pixels) {
    const Member* pixel = member(&axis);
    if (pixel == nullptr || pixel->coefficient < 0 || pixel->dimension < boxed_) {
      return "im2col needs a dimension for each axis of pixels";
    }
    move(pixel->dimension, boxed_);
    list[boxed_].step = list[boxed_].box = pixel->coefficient;
    list[boxed_].needs_its_end = true;
    list[boxed_++].pixels = axis.length;
  }
  int images = list[boxed_ - 1].bound < 0 && boxed_ > 1 ? boxed_ - 1 : -1;
  for (int index = boxed_; index < std::ssize(list); ++index) {
    if (list[index].bound < 0) continue;
    move(index, images < 0 ? boxed_ : images++);  // a spatial axis of one pixel
    ++boxed_;
  }
  if (images < 0) {
    list.push_back({.stride = 16, .needs_its_end = true});
    move(static_cast<int>(list.size()) - 1, boxed_++);
  }
  if (boxed_ < 3 || boxed_ > 5) return "im2col takes from one to three spatial axes";
  if (const Rule rule = settle(boxed_)) return rule;

  const int offset_bits = 16 / (boxed_ - 2);
  const std::int64_t corner_limit = 1 << (offset_bits - 1);
  for (int index = 1; index < boxed_ - 1; ++index) {
    Interval taps;
    for (const Member& one : members) {
      const bool is_pixel = one.axis >= pixels.data() && one.axis < pixels.data() + pixels.size();
      if (one.dimension == index && !is_pixel) taps.widen(one.coefficient * (one.axis->length - 1));
    }
    const auto [low, high] = std::minmax({list[index].origin, list[index].upper_corner()});
    if (taps.low < 0 || taps.high >> offset_bits != 0 || low < -corner_limit || high >= corner_limit) {
      return "im2col's corners and offsets must fit their bits";
    }
  }
  pixels_ = count;
  return {};
}

TensorMapSpec Dimensions::spec() const {
  TensorMapSpec spec{
      .dtype = dtype_, .rank = 5, .sizes = {1, 1, 1, 1, 1}, .strides = {16, 16, 16, 16, 16}, .box = {1, 1, 1, 1, 1}};
  for (std::size_t index = 0; index < list.size(); ++index) {
    spec.sizes[index] = list[index].size;
    spec.strides[index] = list[index].stride * size_of(dtype_);
    spec.box[index] = static_cast<int>(std::max<std::int64_t>(list[index].box, 1));
    spec.steps[index] = static_cast<int>(list[index].step);
  }
  if (pixels_ > 0) {
    spec.im2col = true;
    spec.rank = boxed_;
    spec.box[1] = pixels_;
    for (int index = 1; index < boxed_ - 1; ++index) {
      spec.lower_corner[index - 1] = static_cast<int>(list[index].origin);
      spec.upper_corner[index - 1] = static_cast<int>(list[index].upper_corner());
    }
  }
  spec.swizzle = spec.box[0] * size_of(dtype_);
  return spec;
}

std::array<std::int64_t, max_bounds> Dimensions::coordinates(const FormAxis* axis) const {
  std::array<std::int64_t, max_bounds> step{};
  if (const Member* one = member(axis)) step[one->dimension] = one->coefficient;
  return step;
}

}  // namespace convolt::gemm
