// Derives the compile-time shape and the grid of a window kernel.
#include "families/window/window.hpp"

#include <algorithm>
#include <utility>

#include "families/epilogue.hpp"

namespace convolt {
namespace {

using tile::ceil_div;
using tile::Transfer;

constexpr int depth = 0;
constexpr int height = 1;
constexpr int width = 2;

/// Index arithmetic inside a kernel is in 32 bits; addresses are in 64.
constexpr std::int64_t largest_index = std::int64_t{1} << 30;

/// With a single row there is nothing for a thread's set-up to be shared over, so the images take the place of rows.
LoweredConv with_images_as_rows(LoweredConv conv) {
  const auto is_unit = [](const ConvAxis& axis) {
    return axis.input == 1 && axis.output == 1 && axis.taps == 1 && axis.pad == 0;
  };
  if (!is_unit(conv.axes[depth]) || !is_unit(conv.axes[height])) return conv;
  conv.axes[height] = {.input = conv.batch, .output = std::exchange(conv.batch, 1)};
  const auto move = [](ConvTensor& tensor) { tensor.spatial[height] = std::exchange(tensor.outer, 0); };
  move(conv.x);
  move(conv.y);
  if (conv.pass != Pass::backward_weights) std::ranges::for_each(conv.d, move);
  return conv;
}

/// Never quite none.
double unpadded_share(const ConvAxis& axis) {
  std::int64_t read = 0;
  for (std::int64_t tap = 0; tap < axis.taps; ++tap) {
    const auto outputs_before = [&](std::int64_t input) {
      return std::min(ceil_div(std::max<std::int64_t>(input + axis.pad - tap * axis.dilation, 0), axis.stride),
                      axis.output);
    };
    read += outputs_before(axis.input) - outputs_before(0);
  }
  return static_cast<double>(std::max<std::int64_t>(read, 1)) / static_cast<double>(axis.taps * axis.output);
}

int odd_packs(int bytes) { return (ceil_div(bytes, 16) | 1) * 16; }

bool fits_tma(const tile::BoxShape& box) {
  constexpr int longest_side = 256;
  constexpr int longest_step = 8;
  return std::max({box.pitch / box.element(), box.planar ? box.width() : box.columns * box.column_step,
                   box.rows * box.row_step}) <= longest_side &&
         std::max(box.column_step, box.row_step) <= longest_step;
}

}  // namespace

WindowProblem::WindowProblem(const ConvProblem& problem, const Chip& chip)
    : conv_(with_images_as_rows(lower(problem))),
      chip_(chip),
      input_{conv_.x, conv_.group_inputs},
      output_{conv_.y, conv_.group_outputs},
      depth_share_(unpadded_share(conv_.axes[depth])) {
  std::ranges::transform(conv_.axes, input_.sizes.begin(), &ConvAxis::input);
  std::ranges::transform(conv_.axes, output_.sizes.begin(), &ConvAxis::output);
  for (Side* side : {&input_, &output_}) side->channels = conv_.groups * side->group_channels;
  if (backward()) std::swap(input_, output_);
}

WindowProblem::Side WindowProblem::Side::flattened() const {
  Side flat = *this;
  flat.sizes[width] *= std::exchange(flat.channels, 1);
  flat.tensor.spatial[width] = std::exchange(flat.tensor.channel, 0);
  return flat;
}

Rule WindowProblem::refusal(const Problem& problem, const Chip& chip) {
  const auto* conv = std::get_if<ConvProblem>(&problem);
  if (conv == nullptr || conv->pass == Pass::backward_bias) return "only for convolutions";
  if (!chip.target.is_gpu()) return "only for GPUs";
  if (conv->x.count() == 0 || conv->y.count() == 0) return "the tensors must not be empty";
  const LoweredConv lowered = lower(*conv);
  const bool huge = std::ranges::any_of(lowered.axes, [](const ConvAxis& axis) {
    return std::max({axis.input, axis.output * axis.stride, axis.pad}) > largest_index;
  });
  if (huge || lowered.batch > largest_index || conv->w.count() > largest_index) return "sizes must be at most 2^30";
  const bool wide =
      std::ranges::any_of(lowered.axes, [](const ConvAxis& axis) { return axis.reach() > 512 || axis.stride > 8; });
  if (wide || lowered.taps() > 4096) return "a filter has up to 4096 taps, reach 512 and stride 8";
  return {};
}

tile::WindowAxis WindowProblem::axis(int index, int positions, int interleaved_axes) const {
  const ConvAxis& whole = conv_.axes[index];
  const int stride = static_cast<int>(whole.stride);
  const int dilation = static_cast<int>(whole.dilation);
  const bool interleaved = index != depth && index <= interleaved_axes && stride == 1;
  return {.taps = static_cast<int>(whole.taps),
          .dilation = interleaved ? 1 : dilation,
          .stride = backward() ? 1 : stride,
          .phases = backward() ? stride : 1,
          .lead = backward() ? static_cast<int>(whole.pad % stride) : 0,
          .backward = backward(),
          .positions = positions,
          .interleave = interleaved ? dilation : 1};
}

std::int64_t WindowProblem::positions(int index, int interleaved_axes) const {
  const tile::WindowAxis along = axis(index, 1, interleaved_axes);
  return ceil_div(output_.sizes[index], along.phases * along.interleave);
}

/// The widest access along the axis whose stride is 1 and whose size is `length`.
int WindowProblem::aligned_bytes(const Side& side, std::int64_t length) const {
  const ConvTensor& tensor = side.tensor;
  std::int64_t elements = length;
  int unit_strides = 0;
  for (const std::int64_t stride :
       {tensor.outer, tensor.channel, tensor.spatial[0], tensor.spatial[1], tensor.spatial[2]}) {
    if (stride != 1 || ++unit_strides > 1) elements |= stride;
  }
  const std::int64_t bytes = elements * element() | std::max(tensor.alignment, element()) | 16;
  return static_cast<int>(bytes & -bytes);
}

bool WindowProblem::suits_tma(const Side& side) const {
  const ConvTensor& tensor = side.tensor;
  const auto usable = [&](std::int64_t size, std::int64_t stride) {
    return size == 1 || within(stride, 1, std::int64_t{1} << 36);
  };
  return chip_.target.has_tma() && (side.planar() ? tensor.spatial[width] : tensor.channel) == 1 &&
         aligned_bytes(side, 0) == 16 && usable(side.channels, tensor.channel) && usable(conv_.batch, tensor.outer) &&
         std::ranges::equal(side.sizes, tensor.spatial, usable);
}

tile::BoxShape WindowProblem::raw_box(const tile::BoxShape& box, const Side& side, const Travel& travel) const {
  const std::int64_t channels = side.channels;
  const bool gapless = box.segment_channels == box.segment_width || (box.segments == 1 && box.channels() >= channels);
  bool tma = travel.tma && (!travel.written || box.row_step * box.column_step == 1) && gapless && suits_tma(side);
  tile::BoxShape raw = box;
  raw.transfer = Transfer::vectors;
  raw.planar = side.planar() || travel.planar;
  if (!raw.planar) {
    if (side.tensor.channel == 1) raw.vector = aligned_bytes(side, channels | box.segment_channels) / element();
    if (box.planar) raw.pitch = odd_packs(box.width() * element());
    const bool spills = raw.pitch > box.channels() * element() && box.channels() < channels;  // into other channels
    raw.clipped = tma && spills && channels % box.channels() == 0 &&
                  side.sizes[depth] * side.tensor.spatial[depth] * element() < 16 * largest_index;
    const bool ragged = channels % box.pack() != 0;  // the copy engine stores whole packs, even past a pixel's end
    tma = tma && !(travel.written && (ragged || (spills && !raw.clipped)));
  } else {
    if (side.tensor.spatial[width] == 1 && box.column_step == 1) {
      raw.vector = aligned_bytes(side, side.sizes[width] | (travel.lone ? 0 : travel.advance)) / element();
    }
    const auto lead = [&] { return travel.first_column & (raw.vector - 1); };
    while (box.planar && lead() > travel.most_lead) raw.vector /= 2;
    raw.lead = lead();
    raw.columns = tile::round_up(box.columns + raw.lead, raw.vector);
    if (travel.lone && !box.planar && !travel.planar && !travel.written && box.column_step == 1) {
      raw.lead = travel.first_column;
      raw.columns = static_cast<int>(
          tile::round_up(std::clamp<std::int64_t>(box.columns + raw.lead, 1, side.sizes[width]), box.pack()));
    }
    raw.pitch = odd_packs(raw.columns * element());
    const bool spills = raw.pitch > box.columns * element() && !travel.lone;
    const bool short_lines = raw.columns * element() < 128;  // which threads store faster than the copy engine does
    tma = tma && side.planar() && !(box.planar && travel.tight) && raw.vector == raw.pack() &&
          !(travel.written && (spills || short_lines));
  }
  if (tma && fits_tma(raw)) raw.transfer = Transfer::tma;
  raw.clipped &= raw.transfer == Transfer::tma;
  if (raw.transfer == Transfer::vectors && raw.short_rows()) {
    raw.row_padding = (tile::round_up(raw.columns * element(), 16) - raw.row_bytes()) & 127;
  }
  return raw;
}

/// The planar box that a folded one is gathered from.
tile::BoxShape WindowProblem::unfolded_box(const tile::BoxShape& box, Side side, Travel travel) const {
  tile::BoxShape plain = box;
  plain.columns = (box.columns - 1) * box.column_step + (box.folded_taps - 1) * box.folded_dilation + 1;
  plain.column_step = 1;
  plain.folded_taps = 0;
  if (side.tensor.channel == 1 && side.tensor.spatial[width] == side.channels &&
      side.sizes[width] * side.channels <= largest_index) {
    side = side.flattened();
    plain.pixel_columns = std::exchange(plain.segment_channels, 1);
    for (int* length : {&plain.columns, &travel.first_column, &travel.advance}) *length *= plain.pixel_columns;
  }
  plain.segment_width = plain.segment_channels;
  travel.planar = true;
  return raw_box(plain, side, travel);
}

tile::FilterShape WindowProblem::filter_shape(const BlockChannels& channels) const {
  const ConvTensor& w = conv_.w;
  const bool split_inputs = backward() && channels.output_splits > 1;
  tile::FilterShape filter{.outputs = channels.segments * (backward() ? channels.input : channels.output).channels,
                           .inputs = split_inputs ? channels.output.channels : static_cast<int>(conv_.group_inputs),
                           .planes = static_cast<int>(conv_.axes[depth].taps),
                           .rows = static_cast<int>(conv_.axes[height].taps),
                           .columns = static_cast<int>(conv_.axes[width].taps),
                           .vector = 1};
  if (w.channel == 1 && !weight_gradient()) {
    filter.channels_last = true;
    filter.vector = aligned_bytes({.tensor = w}, filter.inputs) / element();
  }
  return filter;
}

tile::WindowShape WindowProblem::shape(const WindowTile& tile, const BlockChannels& channels, int threads) const {
  tile::WindowShape shape{.depth = axis(depth, 1, 0),
                          .height = axis(height, tile.rows, tile.interleaved_axes),
                          .width = axis(width, tile.columns, channels.folded ? 0 : tile.interleaved_axes),
                          .filter = filter_shape(channels),
                          .weight_gradient = weight_gradient(),
                          .output_splits = channels.output_splits,
                          .prefetch = tile.prefetch,
                          .output_buffers = tile.output_buffers,
                          .threads = threads,
                          .partial_sums = 1};
  const bool banded = channels.span > 0;
  const auto box = [&](const BoxChannels& side) {
    return tile::BoxShape{.dtype = conv_.dtype,
                          .planar = side.planar,
                          .images = tile.images,
                          .rows = tile.rows * shape.height.phases,
                          .columns = tile.columns * shape.width.phases,
                          .row_step = shape.height.interleave,
                          .column_step = shape.width.interleave,
                          .segments = channels.segments,
                          .segment_channels = side.channels,
                          .segment_width = side.width,
                          .pitch = channels.segments * side.width * element() + side.padding,
                          .transfer = Transfer::vectors,
                          .vector = 1,
                          .pixel_columns = 1};
  };
  shape.input = box(channels.input);
  shape.output = box(channels.output);
  if (channels.folded) {
    shape.input.folded_taps = std::exchange(shape.width.taps, 1);
    shape.input.folded_dilation = std::exchange(shape.width.dilation, 1);
  }
  // A lone tap needs only the pixels that the stride lands on.
  if (shape.height.taps == 1) shape.input.row_step *= std::exchange(shape.height.stride, 1);
  if (shape.width.taps == 1) shape.input.column_step *= std::exchange(shape.width.stride, 1);
  shape.input.rows = shape.height.extent(tile.rows);
  shape.input.columns = shape.width.extent(tile.columns);
  const int band = shape.width.extent(channels.span);
  const int spare = banded ? tile::round_up(band, 16) - band : 0;
  const auto raw = [&](tile::BoxShape& box, const Side& side, const Travel& travel) {
    // Less than a pack of channels is gathered too, unless asynchronous copies can put it in place.
    const bool scattered = side.planar() || aligned_bytes(side, side.channels) < 4;
    if (!box.planar && !travel.written && box.folded_taps == 0 && conv_.groups == 1 && side.channels < box.pack() &&
        side.channels == box.channels() && scattered) {
      box.folded_taps = 1;
    }
    return box.folded_taps > 0 ? unfolded_box(box, side, travel) : raw_box(box, side, travel);
  };
  const bool lone = shape.width.interleave == 1 && shape.output.columns >= output_.sizes[width];
  shape.raw_input =
      raw(shape.input, input_,
          {.tma = tile.tma,
           .first_column = start().column,
           .advance = shape.width.interleave > 1 ? 1 : tile.columns * shape.width.stride * shape.input.column_step,
           .most_lead = banded ? spare : 16,
           .lone = lone,
           .tight = banded});
  shape.raw_output = raw(shape.output, output_,
                         {.tma = tile.tma,
                          .written = !weight_gradient(),
                          .advance = shape.width.interleave > 1 ? 1 : shape.output.columns,
                          .lone = lone,
                          .tight = banded});
  if (!shape.transposes_input()) shape.input = shape.raw_input;
  if (!shape.transposes_output()) shape.output = shape.raw_output;
  if (banded) {
    shape.input.columns = shape.width.extent(tile.columns) + spare;
    for (tile::BoxShape* box : {&shape.input, &shape.output}) box->pitch = box->columns * element();
    if (!shape.transposes_input()) shape.raw_input = shape.input;
    if (!shape.transposes_output()) shape.raw_output = shape.output;
  }
  // A planar box that is transposed on its way has no raw box to take its pitch from.
  if (shape.input.planar && shape.transposes_input()) shape.input.pitch = odd_packs(shape.input.columns * element());
  if (shape.output.planar && shape.transposes_output())
    shape.output.pitch = odd_packs(shape.output.columns * element());

  if (!weight_gradient()) {
    shape.epilogue = shape_of(conv_.epilogue);
    for (int term = 0; term < std::ssize(conv_.d); ++term) {
      shape.per_channel_terms |= static_cast<int>(conv_.d[term].varies_with_channel_alone()) << term;
    }
  }
  return shape;
}

int WindowProblem::shared_bytes(const tile::WindowShape& shape, const Footprint& footprint) const {
  return conv_.dbias ? tile::round_up(footprint.shared_bytes, 16) + shape.channel_sums().bytes()
                     : footprint.shared_bytes;
}

WindowGrid WindowProblem::grid(const tile::WindowShape& shape, const Footprint& footprint) const {
  const auto along = [&](int index, const tile::WindowAxis& axis) {
    return ceil_div(output_.sizes[index], axis.positions * axis.phases * axis.interleave) * axis.interleave;
  };
  WindowGrid grid{
      .tiles_along = {along(depth, shape.depth), along(height, shape.height), along(width, shape.width)},
      .channel_blocks = ceil_div(conv_.groups * output_.group_channels, shape.output.channels()),
      .resident_blocks = chip_.resident_blocks(shape.threads, shared_bytes(shape, footprint), footprint.registers)};
  grid.tiles =
      ceil_div(conv_.batch, shape.input.images) * grid.tiles_along[0] * grid.tiles_along[1] * grid.tiles_along[2];
  // Blocks stay for the whole kernel, unless there are so many blocks of channels that this would leave places empty.
  const std::int64_t places = std::int64_t{chip_.multiprocessors} * grid.resident_blocks;
  const bool even = places / grid.channel_blocks * grid.channel_blocks * 5 >= places * 4;
  grid.parts = std::clamp<std::int64_t>((even ? places : 4 * places) / grid.channel_blocks, 1, grid.tiles);
  grid.partial_sums = grid.parts * shape.partial_sums;
  return grid;
}

Rule WindowProblem::broken_rule(const WindowTile& tile, const tile::WindowShape& shape,
                                const Footprint& footprint) const {
  const auto bytes = [](const tile::BoxShape& box) {
    return std::int64_t{box.images} * box.rows * box.runs() * box.pitch;
  };
  const std::int64_t ring = bytes(shape.input) * shape.depth.reach() + bytes(shape.output);
  if (ring > chip_.target.shared_memory() || shared_bytes(shape, footprint) > chip_.target.shared_memory())
    return "the tile must fit in shared memory";
  if (footprint.registers > 255 ||
      chip_.resident_blocks(shape.threads, shared_bytes(shape, footprint), footprint.registers) == 0) {
    return "the sums must fit in registers";
  }
  if (shape.transposes_input() && tile.prefetch == 0) return "a transposed input must be prefetched";
  if (tile.output_buffers > 1 && (weight_gradient() || shape.transposes_output())) {
    return "a second buffer serves only results that are stored as they lie";
  }
  if (shape.input_slots() > 16) return "the ring holds up to 16 planes";
  const double tiles = static_cast<double>(conv_.batch) * static_cast<double>(output_.sizes[depth]) *
                       static_cast<double>(ceil_div(output_.sizes[height], tile.rows) + shape.height.interleave) *
                       static_cast<double>(ceil_div(output_.sizes[width], tile.columns) + shape.width.interleave);
  if (tiles > largest_index) return "there must be at most 2^30 tiles";
  return {};
}

std::size_t WindowProblem::workspace(const WindowGrid& grid) const {
  if (!weight_gradient()) return 0;
  return (grid.partial_sums * conv_.filter_elements() + (conv_.dbias ? grid.parts * output_.channels : 0)) *
         sizeof(float);
}

tile::Place WindowProblem::start() const {
  const auto along = [&](int index) {
    const ConvAxis& whole = conv_.axes[index];
    const tile::WindowAxis plain = axis(index, 1, 0);
    return static_cast<int>(backward() ? whole.pad / whole.stride + 1 - plain.steps_back(plain.taps - 1) : -whole.pad);
  };
  return {.column = along(width), .row = along(height), .plane = along(depth)};
}

}  // namespace convolt
