// The one-call operations, against results that are small enough to work out on paper.
#include <gmock/gmock.h>

#include <list>

#include "convolt/convolt.hpp"

namespace convolt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Operations : public testing::Test {
 protected:
  /// Without values, it is full of -1.
  Tensor tensor(Dims sizes, std::vector<float> values = {}) {
    values.resize(packed(sizes).count(), -1);
    return {.data = memory_.emplace_back(std::move(values)).data(), .sizes = std::move(sizes)};
  }

  static std::vector<float> values(const Tensor& tensor) {
    const auto* data = static_cast<const float*>(tensor.data);
    return {data, data + tensor.view().count()};
  }

 private:
  std::list<std::vector<float>> memory_;

 protected:
  const Tensor x = tensor({1, 1, 4}, {1, 2, 3, 4});
  const Tensor w = tensor({1, 1, 2}, {10, 1});
  const Tensor y = tensor({1, 1, 3});
};

TEST_F(Operations, ConvolveAndGiveEachGradient) {
  conv(x, w, y);
  EXPECT_THAT(values(y), ElementsAre(12, 23, 34));

  const Tensor dy = tensor({1, 1, 3}, {1, 0, 2});
  const Tensor dx = tensor(x.sizes);
  const Tensor dw = tensor(w.sizes);
  const Tensor dbias = tensor({1});
  conv_backward_data(dy, w, dx);
  conv_backward_weights(x, dy, dw, {}, {}, {.workspace_limit = 0});
  conv_backward_bias(dy, dbias);
  EXPECT_THAT(values(dx), ElementsAre(10, 1, 20, 2));
  EXPECT_THAT(values(dw), ElementsAre(7, 10));
  EXPECT_THAT(values(dbias), ElementsAre(3));

  conv_backward_parameters(x, tensor({1, 1, 3}, {0, 5, 1}), dw, dbias);
  EXPECT_THAT(values(dw), ElementsAre(13, 19));
  EXPECT_THAT(values(dbias), ElementsAre(6));
}

TEST_F(Operations, ATransposedConvolutionSpreadsItsInput) {
  const Tensor out = tensor({1, 1, 6});
  conv_transpose(tensor({1, 1, 2}, {1, 2}), w, out, {.stride = {3}, .output_pad = {1}}, {.bias = tensor({1}, {100})});
  EXPECT_THAT(values(out), ElementsAre(110, 101, 100, 120, 102, 100));
}

TEST_F(Operations, AFusionAppliesItsPartsInOrderAndMayReadTheOutput) {
  conv(x, w, y, {},
       {.alpha = 2,
        .bias = tensor({1}, {-40}),
        .terms = {{tensor({3}, {1, 2, 3}), Combine::multiply}, {.tensor = y, .coefficient = 5}},
        .activation = {Activation::relu}});
  EXPECT_THAT(values(y), ElementsAre(0, 7, 79));
}

TEST_F(Operations, MultiplyMatrices) {
  const Tensor a = tensor({2, 2}, {1, 2, 3, 4});
  const Tensor c = tensor({2, 2});
  gemm(a, a, c, {.bias = tensor({2}, {100, 200})});
  EXPECT_THAT(values(c), ElementsAre(107, 210, 115, 222));
  einsum("ik,jk->ij", a, a, c);
  EXPECT_THAT(values(c), ElementsAre(5, 11, 11, 25));
}

TEST_F(Operations, BadInputIsRefusedAndNoOutputIsTouched) {
  const auto refused = [](const std::function<void()>& call, const char* message) {
    EXPECT_THAT(call, ThrowsMessage<InvalidArgument>(HasSubstr(message)));
  };
  refused([&] { conv(x, {w.data, DataType::f16, {}, w.sizes}, y); }, "w: is f16, but must be f32");
  refused([&] { conv(x, {w.data, w.dtype, {DeviceKind::cuda}, w.sizes}, y); }, "w: is on cuda:0, but x is on cpu");
  refused([&] { conv(y, tensor({1, 1, 1}), y); }, "y: overlaps x");
  refused([&] { conv(x, w, {y.data, y.dtype, {}, y.sizes, {0, 0, 0}}); }, "must not overlap itself");
  refused([&] { conv(x, {nullptr, w.dtype, {}, w.sizes}, y); }, "w: the address is null");
  refused([&] { conv(x, {w.data, w.dtype, {}, w.sizes, {1}}, y); }, "w: has 1 strides");
  refused([&] { conv(x, w, y, {.stride = {2}}); }, "y: is 1x1x3, but");
  refused([&] { conv(x, w, y, {}, {.bias = tensor({3})}); }, "bias: is 3");
  refused([&] { conv(x, w, y, {}, {.terms = {{x}}}); }, "must broadcast to the output's 1x1x3");
  refused([&] { conv_backward_bias(x, y); }, "dbias: has sizes 1x1x3");
  refused([&] { gemm(tensor({1, 1}), tensor({2, 3}), y); }, "are 1x1 and 2x3");
  EXPECT_THAT(values(y), ElementsAre(-1, -1, -1));
}

}  // namespace
}  // namespace convolt
