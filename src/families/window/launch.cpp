// Fills in the arguments of a window kernel, and of the sum that follows a weight gradient.
#include "families/partial_sums.hpp"
#include "families/window/window.hpp"

namespace convolt {
namespace {

using tile::Divider;

tile::PerAxis<tile::i64> strides_of(const ConvTensor& tensor, int unit) {
  return {tensor.channel * unit, tensor.spatial[2] * unit, tensor.spatial[1] * unit, tensor.spatial[0] * unit,
          tensor.outer * unit};
}

tile::Place place_of(std::int64_t channel, const std::array<std::int64_t, 3>& spatial, std::int64_t image) {
  return {static_cast<int>(channel), static_cast<int>(spatial[2]), static_cast<int>(spatial[1]),
          static_cast<int>(spatial[0]), static_cast<int>(image)};
}

template <class Arguments>
void bind_filter(ArgumentPack<Arguments>& pack, const LoweredConv& conv) {
  pack->filter.sizes = place_of(conv.group_inputs, {conv.axes[0].taps, conv.axes[1].taps, conv.axes[2].taps},
                                conv.groups * conv.group_outputs);
  pack->filter.strides = strides_of(conv.w, size_of(conv.dtype));
  pack.bind(pack->filter.data, {.operand = conv.w.operand});
  bind_epilogue(pack, pack->epilogue, conv.epilogue);
  for (std::size_t term = 0; term < conv.d.size(); ++term) pack->d_strides[term] = strides_of(conv.d[term], 1);
}

/// A box that is wider than its channels is how the copy engine pads pixels.
TensorMapSpec map_of(const tile::BoxShape& box, const tile::TensorArguments& tensor) {
  const auto stride = [](std::int64_t bytes) { return std::max<std::int64_t>(bytes, 16); };  // of a size-1 axis too
  const auto& [sizes, strides] = std::pair(tensor.sizes, tensor.strides);
  TensorMapSpec map{
      .dtype = storage_of(box.dtype),
      .rank = 5,
      .sizes = {sizes.channel, sizes.column, sizes.row, sizes.plane, sizes.image},
      .strides = {0, stride(strides.column), stride(strides.row), stride(strides.plane), stride(strides.image)},
      .box = {box.pitch / box.element(), box.columns * box.column_step, box.rows * box.row_step, 1, box.images},
      .steps = {1, box.column_step, box.row_step, 1, 1}};
  if (box.planar) {
    std::swap(map.sizes[0], map.sizes[1]);
    map.strides[1] = stride(strides.channel);
    map.box[1] = box.width();
  } else if (box.clipped) {
    map.sizes[0] = box.channels();
    map.sizes[3] = ((sizes.plane - 1) * strides.plane + (sizes.channel - box.channels()) * box.element()) / 16 + 1;
    map.strides[3] = 16;
  }
  return map;
}

/// The bias gradient's partial sums follow the filter's.
Address bias_sums_of(const LoweredConv& conv, const WindowGrid& grid) {
  return {Address::workspace, grid.partial_sums * conv.filter_elements() * std::int64_t{sizeof(float)}};
}

Launch add_partial_sums(const LoweredConv& conv, const WindowGrid& grid, const Chip& chip) {
  ArgumentPack<tile::PartialSumsArguments> pack;
  pack->of_filter = {.parts = static_cast<int>(grid.partial_sums), .count = static_cast<int>(conv.filter_elements())};
  pack.bind(pack->of_filter.sums, {.operand = Address::workspace});
  if (conv.dbias) {
    pack->of_bias = {.parts = static_cast<int>(grid.parts),
                     .count = static_cast<int>(conv.groups * conv.group_outputs)};
    pack.bind(pack->of_bias.sums, bias_sums_of(conv, grid));
    pack.bind(pack->bias, {*conv.dbias});
  }
  pack->channels = Divider::by(conv.group_inputs);
  pack->columns = Divider::by(conv.axes[2].taps);
  pack->rows = Divider::by(conv.axes[1].taps);
  pack->planes = Divider::by(conv.axes[0].taps);
  bind_filter(pack, conv);
  return partial_sums_launch(pack, conv.dtype, conv.epilogue, chip);
}

}  // namespace

Program WindowProblem::build(const tile::WindowShape& shape, const Footprint& footprint, Kernel kernel) const {
  ArgumentPack<tile::WindowArguments> pack;
  const auto bind_side = [&](tile::TensorArguments& tensor, tile::TensorMap& map, const Side& whole,
                             const tile::BoxShape& box) {
    const Side side = box.pixel_columns > 1 ? whole.flattened() : whole;
    const Address address{.operand = side.tensor.operand};
    tensor.sizes = place_of(side.channels, side.sizes, conv_.batch);
    tensor.strides = strides_of(side.tensor, element());
    pack.bind(tensor.data, address);
    if (box.transfer == tile::Transfer::tma) pack.bind(map, address, map_of(box, tensor));
  };
  bind_side(pack->input, pack->input_map, input_, shape.raw_input);
  bind_side(pack->output, pack->output_map, output_, shape.raw_output);
  bind_filter(pack, conv_);
  if (weight_gradient()) pack.bind(pack->partial_sums, {.operand = Address::workspace});

  const WindowGrid blocks = grid(shape, footprint);
  if (conv_.dbias) {
    pack.bind(pack->bias_sums, bias_sums_of(conv_, blocks));
    pack->bias_sums_at = shared_bytes(shape, footprint) - shape.channel_sums().bytes();
  }
  pack->output_sizes = place_of(output_.channels, output_.sizes, conv_.batch);
  pack->start = start();
  pack->channel_blocks = Divider::by(blocks.channel_blocks);
  pack->depth_tiles = Divider::by(blocks.tiles_along[0]);
  pack->height_tiles = Divider::by(blocks.tiles_along[1]);
  pack->width_tiles = Divider::by(blocks.tiles_along[2]);
  pack->tiles_in_part = static_cast<int>(blocks.tiles / blocks.parts);
  pack->longer_parts = static_cast<int>(blocks.tiles % blocks.parts);

  kernel.threads = shape.threads;
  kernel.resident_blocks = blocks.resident_blocks;
  Program program{{pack.launch(std::move(kernel), blocks.blocks(), shared_bytes(shape, footprint))}};
  if (weight_gradient()) program.steps.emplace_back(add_partial_sums(conv_, blocks, chip_));
  return program;
}

}  // namespace convolt
