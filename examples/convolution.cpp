// A depthwise convolution with a bias and ReLU on the best device: in one call, then through a plan of our choosing.
#include <convolt/convolt.hpp>
#include <iostream>
#include <vector>

namespace {

/// A channels-last tensor that is full of one value.
struct Filled {
  Filled(const convolt::Device& device, const convolt::Dims& sizes, float value) {
    const convolt::View view = convolt::packed(sizes, convolt::Layout::nhwc);
    const std::vector<float> values(view.count(), value);
    memory = convolt::Buffer(device, values.size() * sizeof(float));
    memory.upload(values.data(), memory.size());
    tensor = {.data = memory.data(), .device = device, .sizes = sizes, .strides = view.strides};
  }

  float first() const {
    float value = 0;
    memory.download(&value, sizeof value);
    return value;
  }

  convolt::Buffer memory;
  convolt::Tensor tensor;
};

}  // namespace

int main() try {
  const convolt::Device device = convolt::best_device();
  const convolt::ConvGeometry geometry{.pad = {1}, .groups = 32};
  const Filled x(device, {8, 32, 56, 56}, 1);
  const Filled w(device, {32, 1, 3, 3}, 2);
  const Filled bias(device, {32}, 0.5);
  const Filled y(device, convolt::conv_output_sizes(x.tensor.sizes, w.tensor.sizes, geometry), 0);

  convolt::conv(x.tensor, w.tensor, y.tensor, geometry,
                {.bias = bias.tensor, .activation = {convolt::Activation::relu}});
  const float fused = y.first();
  std::cout << "one call: the corner, where 4 taps meet the image, is " << fused << '\n';

  const convolt::ConvProblem problem{
      .x = x.tensor.view(), .w = w.tensor.view(), .y = y.tensor.view(), .geometry = geometry};
  const convolt::Ranking ranking = convolt::rank(problem, device);
  std::cout << convolt::to_string(problem) << " has " << ranking.candidates.size() << " candidates\n";
  const convolt::Plan plan(problem, device, {.algorithm = ranking.candidates.back().algorithm});
  const convolt::Buffer workspace(device, plan.workspace_size());
  plan.run({x.tensor.data, w.tensor.data, y.tensor.data}, workspace.data());
  std::cout << "the last, " << convolt::describe(plan.algorithm()) << ": with no bias it is " << y.first() << '\n';
  return fused == 8.5F && y.first() == 8 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
