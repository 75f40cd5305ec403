// Sorts a normalisation's axes into samples, steps and columns, and finds which tensors can move in whole vectors.
#include "families/norm/geometry.hpp"

#include <algorithm>
#include <numeric>

namespace convolt::norm {
namespace {

constexpr i64 most_repeated_lanes = 128;  // repeated channels must all lie in one block

/// The tensor that the walk is fitted to.
int lead_of(const LoweredNorm& norm) { return norm.x ? tile::norm_x : tile::norm_dy; }

bool continues(const Axis& inner, const Axis& outer) {
  return std::ranges::equal(inner.strides, outer.strides, [&](i64 near, i64 far) { return near * inner.size == far; });
}

/// Leaves one axis at least.
std::vector<Axis> merged(const std::vector<Axis>& axes) {
  std::vector<Axis> result;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && continues(result.back(), axis)) {
      result.back().size *= axis.size;
    } else {
      result.push_back(axis);
    }
  }
  if (result.empty()) result.emplace_back();
  return result;
}

void sort_axes(const LoweredNorm& norm, Geometry& geometry) {
  const ByRole<NormTensor> tensors = tensors_of(norm);
  const auto axis = [&](i64 size, auto&& stride) {
    Axis made{size};
    std::ranges::transform(tensors, made.strides.begin(), stride);
    return made;
  };
  const Axis batch = axis(norm.batch, &NormTensor::sample);
  std::vector<Axis> columns{axis(norm.channels, &NormTensor::channel)};
  std::vector<Axis> steps;
  for (int index = 2; index >= 0; --index) {
    steps.push_back(axis(norm.spatial[index], [&](const NormTensor& tensor) { return tensor.spatial[index]; }));
  }

  const bool per_activation = norm.mode == NormMode::per_activation;
  if (geometry.walk == NormWalk::planes) {
    columns.insert(columns.begin(), steps.begin(), steps.end());
    steps.clear();
    if (!per_activation) geometry.channel_columns = norm.pixels();
  } else if (per_activation) {
    columns.append_range(steps);
    steps.clear();
    geometry.minor = norm.channels;
    geometry.minor_pitch = norm.pixels();
  }
  if (norm.mode == NormMode::group) {
    geometry.samples = batch;
  } else {
    steps.push_back(batch);
  }
  std::ranges::stable_sort(steps, {}, [&](const Axis& one) { return one.strides[lead_of(norm)]; });
  geometry.column_axes = merged(columns);
  geometry.step_axes = merged(steps);
}

/// Moves a few neighbouring pixels from the steps to the columns, if that makes the columns fill whole vectors.
bool repeat_channels(const LoweredNorm& norm, Geometry& geometry) {
  Axis& channels = geometry.column_axes[0];
  Axis& pixels = geometry.step_axes[0];
  const i64 repeats = geometry.vector / std::gcd(channels.size, geometry.vector);
  if (geometry.column_axes.size() > 1 || norm.mode == NormMode::per_activation || pixels.size % repeats != 0 ||
      !continues(channels, pixels) || channels.size * repeats > most_repeated_lanes * geometry.vector) {
    return false;
  }
  geometry.repeats = repeats;
  channels.size *= repeats;
  pixels.size /= repeats;
  for (i64& stride : pixels.strides) stride = pixels.size == 1 ? 0 : stride * repeats;
  return true;
}

void find_access(const LoweredNorm& norm, Geometry& geometry) {
  const int vector = geometry.vector;
  const int lead = lead_of(norm);
  const Axis& along = geometry.across() ? geometry.column_axes[0] : geometry.step_axes[0];
  const auto all_other_axes = [&](auto&& holds) {
    const auto other = [&](const Axis& axis) { return &axis == &along || holds(axis.strides); };
    return other(geometry.samples) && std::ranges::all_of(geometry.column_axes, other) &&
           std::ranges::all_of(geometry.step_axes, other);
  };
  const bool lead_aligned = all_other_axes([&](const auto& strides) { return strides[lead] % vector == 0; });
  geometry.ragged = !geometry.across() && (along.size % vector != 0 || !lead_aligned);

  const ByRole<NormTensor> tensors = tensors_of(norm);
  for (int role = 0; role < tile::norm_roles; ++role) {
    const bool in_phase = all_other_axes(
        [&](const auto& strides) { return (strides[role] - (geometry.ragged ? strides[lead] : 0)) % vector == 0; });
    const bool whole = along.strides[role] == 1 && in_phase && tensors[role].alignment >= vector * size_of(norm.dtype);
    using Access = tile::NormAccess;
    geometry.access[role] = !tensors[role] ? Access::absent : vector == 1 || whole ? Access::vector : Access::strided;
  }
}

}  // namespace

i64 Geometry::columns() const {
  i64 count = 1;
  for (const Axis& axis : column_axes) count *= axis.size;
  return count;
}

i64 Geometry::steps_along(std::size_t axis) const {
  const i64 size = step_axes[axis].size;
  return axis > 0 || across() ? size : tile::ceil_div(size + (ragged ? vector - 1 : 0), vector);
}

i64 Geometry::steps() const {
  i64 count = 1;
  for (std::size_t axis = 0; axis < step_axes.size(); ++axis) count *= steps_along(axis);
  return count;
}

ByRole<NormTensor> tensors_of(const LoweredNorm& norm) {
  return {norm.x, norm.dy, norm.residual, is_backward(norm.pass) ? norm.dx : norm.y, norm.dresidual};
}

i64 span_of(const LoweredNorm& norm, const NormTensor& tensor) {
  i64 span = 1 + (norm.batch - 1) * tensor.sample + (norm.channels - 1) * tensor.channel;
  for (int axis = 0; axis < 3; ++axis) span += (norm.spatial[axis] - 1) * tensor.spatial[axis];
  return span;
}

std::optional<Geometry> arrange(const LoweredNorm& norm, NormWalk walk, int vector) {
  Geometry geometry{.walk = walk, .vector = vector};
  sort_axes(norm, geometry);
  if (geometry.across() && geometry.column_axes[0].size % vector != 0 && !repeat_channels(norm, geometry)) return {};
  find_access(norm, geometry);
  return geometry;
}

}  // namespace convolt::norm
