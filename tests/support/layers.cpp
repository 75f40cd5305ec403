// Draws layers, their sizes and their views.
#include "support/layers.hpp"

#include <algorithm>

#include "problem/conv.hpp"
#include "problem/words.hpp"

namespace convolt::test {
namespace {

void draw_channels(Random& random, int kind, Layer& layer) {
  const auto set = [&](std::initializer_list<int> groups, std::initializer_list<int> inputs,
                       std::initializer_list<int> outputs) {
    layer.geometry.groups = random.pick(groups);
    layer.group_inputs = random.pick(inputs);
    layer.group_outputs = std::empty(outputs) ? layer.group_inputs : random.pick(outputs);
  };
  switch (kind) {
    case 0: return set({3, 8, 16, 24, 32, 40, 64, 72, 130}, {1}, {1, 1, 1, 1, 2, 3});
    case 1: return set({1, 1, 1, 2}, {32, 64, 72, 128, 136}, {32, 64, 96, 128, 264});
    case 2: return set({2, 3, 4, 8, 16}, {2, 4, 8, 16, 24, 32}, {});
    case 3: return random.one_in(3) ? set({1}, {16, 32, 64}, {1, 3, 4}) : set({1}, {1, 3, 4, 8}, {8, 16, 32, 64});
    default: return set({1, 1, 2, 5}, {1, 2, 3, 7, 12, 17, 33}, {1, 2, 5, 6, 19, 40});
  }
}

Dims draw_input(Random& random, const Layer& layer, std::int64_t longest) {
  const ConvGeometry& geometry = layer.geometry;
  Dims input;
  for (std::size_t axis = 0; axis < layer.filter.size(); ++axis) {
    const std::int64_t room =
        (layer.filter[axis] - 1) * geometry.dilation[axis] + 1 - geometry.pad[axis] - geometry.pad_end[axis];
    const std::int64_t least = std::max<std::int64_t>(1, geometry.transposed ? 2 - room : room);
    const std::int64_t extent = least + random.between(0, longest);
    input.push_back(random.one_in(3) && longest >= 8 ? (extent + 7) / 8 * 8 : extent);
  }
  return input;
}

}  // namespace

Layer random_layer(Random& random, int index) {
  Layer layer{.pass = static_cast<Pass>(index % 3),
              .dtype = random.pick({DataType::bf16, DataType::bf16, DataType::f16, DataType::tf32, DataType::f32}),
              .layout = random.pick({Layout::nhwc, Layout::nhwc, Layout::nchw})};
  draw_channels(random, index % 5, layer);
  ConvGeometry& geometry = layer.geometry;
  geometry.transposed = random.one_in(6);
  const int rank = random.pick({1, 2, 2, 2, 3});
  const bool usual = !random.one_in(3);  // as in real models: every axis alike, and "same" padding
  for (int axis = 0; axis < rank; ++axis) {
    const auto draw = [&](Dims& list, std::int64_t value) { list.push_back(usual && axis > 0 ? list[0] : value); };
    draw(layer.filter, rank == 1   ? random.pick({1, 3, 4, 11, 31})
                       : rank == 2 ? random.pick({1, 2, 3, 3, 3, 5, 7})
                                   : random.pick({1, 2, 3, 3}));
    draw(geometry.stride, usual ? random.pick({1, 1, 2}) : random.pick({1, 1, 2, 3, 4}));
    draw(geometry.dilation, usual ? 1 : random.pick({1, 1, 2, 3}));
    const std::int64_t taps = layer.filter[axis];
    draw(geometry.pad, usual ? taps / 2 : random.between(0, taps));
    draw(geometry.pad_end, usual ? taps / 2 : random.between(0, taps));
    draw(geometry.output_pad, geometry.transposed ? random.between(0, geometry.stride[axis] - 1) : 0);
  }
  return layer;
}

std::string random_epilogue(Random& random) {
  std::string keys = random.pick({" terms=bias", " terms=bias:f32", " terms=scale:f32,bias:f32", " terms=bias,residual",
                                  " terms=residual:f32:-0.5", " terms=gate,residual:bf16:2,bias:f16"});
  keys += random.pick({"", "", " alpha=0.25", " alpha=-1.3"});
  return keys + " activation=" +
         random.pick({"identity", "relu", "relu", "leaky_relu:0.1", "clamp:-1:6", "sigmoid", "tanh", "silu", "gelu",
                      "hard_swish"});
}

ConvProblem random_problem(Random& random, const Layer& layer, double most) {
  const ConvGeometry& geometry = layer.geometry;
  const std::int64_t c = geometry.groups * layer.group_inputs;
  const std::int64_t k = geometry.groups * layer.group_outputs;
  const Dims w =
      with_leading(geometry.transposed ? Dims{c, layer.group_outputs} : Dims{k, layer.group_inputs}, layer.filter);
  ConvProblem problem{.pass = layer.pass,
                      .dtype = layer.dtype,
                      .w = packed(w, layer.layout),
                      .geometry = geometry,
                      .with_dbias = layer.with_dbias};
  const Layout y_layout = (layer.layout == Layout::nhwc) != layer.mixed ? Layout::nhwc : Layout::nchw;
  for (std::int64_t longest = std::array{700, 70, 20}[layer.filter.size() - 1];; longest = longest * 2 / 3) {
    const std::int64_t batch = longest == 0 ? 1 : random.pick({1, 1, 2, 3, 5});
    problem.x = packed(with_leading({batch, c}, draw_input(random, layer, longest)), layer.layout);
    problem.y = packed(conv_output_sizes(problem.x.sizes, w, geometry), y_layout);
    const auto [flops, bytes] = work(problem);
    if (longest == 0 || flops / 2 + 10 * bytes <= most) break;
  }
  if (layer.views) {
    for (int operand = 0; View* view : {&problem.x, &problem.w, &problem.y}) {
      *view = distorted(random, *view, layer.dtype, operand++ != written_operand(layer.pass));
    }
  }
  Words words("conv" + layer.epilogue);
  problem.epilogue = read_epilogue(words, {written_view(problem), 1, layer.dtype}, problem.d);
  for (std::size_t term = 0; term < problem.d.size() && layer.views; ++term) {
    problem.d[term] = distorted(random, problem.d[term], problem.epilogue.terms[term].dtype, true);
  }
  return problem;
}

View distorted(Random& random, View view, DataType dtype, bool input) {
  if (view.sizes.empty()) return view;
  const auto any_axis = [&] { return random.between(0, std::ssize(view.sizes) - 1); };
  std::vector<std::size_t> order(view.sizes.size());  // fastest first
  for (std::size_t axis = 0; axis < order.size(); ++axis) order[axis] = axis;
  std::ranges::stable_sort(order, {}, [&](std::size_t axis) { return view.strides[axis]; });
  if (random.one_in(4)) {
    const std::int64_t first = any_axis();
    std::swap(order[first], order[any_axis()]);
  }
  std::int64_t stride = random.one_in(8) ? 2 : 1;
  for (const std::size_t axis : order) {
    if (view.strides[axis] == 0) continue;
    view.strides[axis] = view.sizes[axis] == 1 ? random.pick<std::int64_t>({0, 7, stride}) : stride;
    stride *= view.sizes[axis] + random.pick({0, 0, 0, 1, 8});
  }
  if (input && random.one_in(8)) view.strides[any_axis()] = 0;
  if (random.one_in(3)) view.alignment = std::max(random.pick({2, 4, 8}), size_of(dtype));
  return view;
}

}  // namespace convolt::test
