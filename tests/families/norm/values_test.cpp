// Normalisation of data whose results are known without the reference, and the one-call functions.
#include <gmock/gmock.h>

#include <cmath>
#include <deque>
#include <numeric>

#include "convolt/convolt.hpp"
#include "families/norm/devices.hpp"

namespace convolt::test {
namespace {

using testing::Each;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;
using Floats = std::vector<float>;

class NormValues : public OnEachDevice {
 protected:
  Tensor upload(const Floats& values, const Dims& sizes = {}) {
    Buffer& buffer = buffers_.emplace_back(device, values.size() * sizeof(float));
    buffer.upload(values.data(), buffer.size());
    return {buffer.data(), DataType::f32, device, sizes.empty() ? Dims{std::ssize(values)} : sizes};
  }

  Floats download(const Tensor& tensor) const {
    const Buffer& buffer = *std::ranges::find(buffers_, tensor.data, &Buffer::data);
    Floats values(buffer.size() / sizeof(float));
    buffer.download(values.data(), buffer.size());
    return values;
  }

  /// Trains on one sample of four channels, each holding `channel`, with each kind of candidate in each layout.
  void train(const Floats& channel, auto&& expect) {
    for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
      const View view = packed({1, 4, std::ssize(channel)}, layout);
      const NormProblem problem{.x = view, .y = view, .has_scale = false, .has_bias = false, .saves_statistics = true};
      Floats x(4 * channel.size());
      for (std::size_t index = 0; index < x.size(); ++index) {
        x[index] = channel[layout == Layout::nhwc ? index / 4 : index % channel.size()];
      }
      for (const Algorithm& algorithm : one_of_each_kind(Trials(device, 0).candidates(problem))) {
        SCOPED_TRACE(describe(algorithm));
        const Plan plan(problem, device, {.algorithm = algorithm});
        const Tensor y = upload(x);
        const Tensor mean = upload(Floats(4));
        const Tensor inverse = upload(Floats(4));
        const Buffer workspace(device, plan.workspace_size());
        plan.run({y.data, y.data, mean.data, inverse.data}, workspace.data());
        expect(download(y), download(mean), download(inverse));
      }
    }
  }

  void expect_exact_moments(const Floats& channel, float mean_error, double relative_error) {
    const auto count = static_cast<double>(channel.size());
    const double mean = std::accumulate(channel.begin(), channel.end(), 0.0) / count;
    double variance = 0;
    for (const float value : channel) variance += (value - mean) * (value - mean) / count;
    const auto inverse = static_cast<float>(1 / std::sqrt(variance + 1e-5));
    train(channel, [&](const Floats&, const Floats& means, const Floats& inverses) {
      EXPECT_THAT(means, Each(FloatNear(static_cast<float>(mean), mean_error)));
      EXPECT_THAT(inverses, Each(FloatNear(inverse, static_cast<float>(relative_error * inverse))));
    });
  }

  static Floats noise(float mean) {
    Random random(2);
    Floats values(20000);
    for (float& value : values) value = mean + static_cast<float>(random.between(-1732, 1732)) / 1000;
    return values;
  }

 private:
  std::deque<Buffer> buffers_;
};

TEST_P(NormValues, ALargeMeanLeavesTheVarianceRight) { expect_exact_moments(noise(1e4), 2e-3, 1e-4); }

TEST_P(NormValues, AnOutlierInFrontLeavesTheVarianceRight) {
  Floats channel = noise(0);
  channel[0] = 1e5;
  expect_exact_moments(channel, 1e-3, 1e-5);
}

TEST_P(NormValues, AConstantChannelGivesExactZeros) {
  train(Floats(3000, 12345.678F), [](const Floats& y, const Floats& mean, const Floats& inverse) {
    EXPECT_THAT(y, Each(0));
    EXPECT_THAT(mean, Each(12345.678F));
    EXPECT_THAT(inverse, Each(FloatNear(316.22777F, 1e-3)));
  });
}

TEST_P(NormValues, BatchNormTrainsInfersAndGoesBack) {
  const Tensor x = upload({1, 1, 5, 5}, {4, 1});  // mean 3, variance 4, or 16 / 3 unbiased
  const Tensor y = upload(Floats(4), {4, 1});
  NormOptions norm{.scale = upload({3}),
                   .bias = upload({1}),
                   .epsilon = 0,
                   .mean = upload({0}),
                   .inverse_deviation = upload({0}),
                   .training = true,
                   .running_mean = upload({-1}),
                   .running_variance = upload({12}),
                   .momentum = 0.75};
  const auto expect = [&](const Tensor& tensor, const Floats& values) {
    EXPECT_THAT(download(tensor), Pointwise(FloatNear(1e-5), values));
  };
  batch_norm(x, y, norm);
  expect(y, {-2, -2, 4, 4});
  expect(*norm.running_mean, {2});
  expect(*norm.running_variance, {7});
  expect(*norm.inverse_deviation, {0.5});

  const Tensor dy = upload({4, 0, 0, 0}, {4, 1});
  const NormGradients gradients{.dx = y, .dscale = upload({0}), .dbias = upload({0})};
  batch_norm_backward(x, dy, gradients, norm);
  expect(y, {3, -3, 0, 0});
  expect(*gradients.dscale, {-4});
  expect(*gradients.dbias, {4});

  norm.training = false;
  norm.epsilon = 2;
  batch_norm(x, y, norm);
  expect(y, {0, 0, 4, 4});
  batch_norm_backward(x, dy, gradients, norm);
  expect(y, {4, 0, 0, 0});
  expect(*norm.running_mean, {2});
}

TEST_P(NormValues, GroupAndInstanceNormKeepSamplesApart) {
  const Tensor x = upload({1, 1, 5, 5, 0, 20, 0, 20}, {2, 2, 2});
  const Tensor y = upload(Floats(8), {2, 2, 2});
  group_norm(x, y, 1);
  EXPECT_THAT(download(y), Pointwise(FloatNear(1e-5), Floats{-1, -1, 1, 1, -1, 1, -1, 1}));
  instance_norm(x, y);
  EXPECT_THAT(download(y), Pointwise(FloatNear(1e-5), Floats{0, 0, 0, 0, -1, 1, -1, 1}));
  EXPECT_THAT([&] { instance_norm_backward(x, x, {.dx = y}, {}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("mean: is missing")));
  EXPECT_THAT([&] { group_norm(x, y, 1, {.scale = upload({1, 2, 3})}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("scale: has sizes 3")));
}

INSTANTIATE_TEST_SUITE_P(, NormValues, testing::ValuesIn(OnEachDevice::names()), OnEachDevice::name);

}  // namespace
}  // namespace convolt::test
