// The definition of convolution. It does not go through `lower`, so that it checks that too.
#include "problem/conv.hpp"

#include <optional>

#include "reference/product.hpp"

namespace convolt::reference {
namespace {

/// Adds a loop over the candidates in [0, count) for which `offsets` gives a pair. On one axis they are evenly spaced.
void add_axis(Nest& nest, std::int64_t count, const auto& offsets) {
  Nest::Loop loop;
  Pair first;
  for (std::int64_t candidate = 0; candidate < count; ++candidate) {
    const std::optional<Pair> pair = offsets(candidate);
    if (!pair) continue;
    if (loop.count == 0) first = *pair;
    if (loop.count == 1) loop.step = {pair->a - first.a, pair->b - first.b};
    ++loop.count;
  }
  nest.start = {nest.start.a + first.a, nest.start.b + first.b};
  nest.loops.push_back(loop);
}

class BiasGradient final : public Definition {
 public:
  BiasGradient(const View& dy, const Input& values, bool exact) : dy_(dy), values_(values), exact_(exact) {}

  double cost(int /*operand*/) const override {
    return static_cast<double>(dy_.count()) / static_cast<double>(dy_.sizes[1]);
  }

  Expected evaluate(int /*operand*/, const Dims& at) const override {
    Nest nest{.start = {at[0] * dy_.strides[1]}};
    for (std::size_t axis = 0; axis < dy_.sizes.size(); ++axis) {
      if (axis != 1) nest.loops.push_back({dy_.sizes[axis], {dy_.strides[axis]}});
    }
    return accumulated(sum_products(values_, {{1}}, std::move(nest)), DataType::f32, exact_);
  }

 private:
  const View& dy_;
  const Input& values_;
  bool exact_;
};

/// Tap `t` joins position `o` of the coarse tensor to position `o * stride + t * dilation - pad` of the fine one.
/// The fine tensor is x, unless the convolution is transposed. The filter is (coarse channel, fine channel, taps...).
class Convolution final : public Definition {
 public:
  Convolution(const ConvProblem& problem, const Inputs& inputs, bool exact)
      : problem_(problem),
        inputs_(inputs),
        exact_(exact),
        geometry_(expand(problem.geometry, problem.x.sizes.size() - 2)),
        fine_(geometry_.transposed ? problem.y : problem.x),
        coarse_(geometry_.transposed ? problem.x : problem.y),
        w_(problem.w),
        fine_operand_(geometry_.transposed ? 2 : 0),
        fine_channels_(fine_.sizes[1] / geometry_.groups),
        coarse_channels_(coarse_.sizes[1] / geometry_.groups),
        bias_(problem.y, inputs[2], exact) {}

  double cost(int operand) const override {
    if (operand == dbias_operand(problem_)) return bias_.cost(operand);
    return work(problem_).flops / 2 / static_cast<double>(written_view(problem_).count());
  }

  Expected evaluate(int operand, const Dims& at) const override {
    if (operand == dbias_operand(problem_)) return bias_.evaluate(operand, at);
    const Sum sum = operand == 1 ? filter_sum(at) : operand == fine_operand_ ? fine_sum(at) : coarse_sum(at);
    return finish(accumulated(sum, problem_.dtype, exact_), problem_.epilogue,
                  [&](std::size_t term) { return inputs_[3 + term][offset_of(problem_.d[term], at)]; });
  }

 private:
  /// The offsets of a fine position and of `other`, unless the position is in the padding.
  std::optional<Pair> fine_and(std::int64_t other, std::size_t axis, std::int64_t coarse, std::int64_t tap) const {
    const std::int64_t fine =
        coarse * geometry_.stride[axis - 2] + tap * geometry_.dilation[axis - 2] - geometry_.pad[axis - 2];
    if (fine < 0 || fine >= fine_.sizes[axis]) return std::nullopt;
    return Pair{fine * fine_.strides[axis], other};
  }

  Sum coarse_sum(const Dims& at) const {
    const std::int64_t first_channel = at[1] / coarse_channels_ * fine_channels_;
    Nest nest{.start = {offset_of(fine_, {at[0], first_channel}), at[1] * w_.strides[0]},
              .loops = {{fine_channels_, {fine_.strides[1], w_.strides[1]}}}};
    for (std::size_t axis = 2; axis < at.size(); ++axis) {
      add_axis(nest, w_.sizes[axis],
               [&](std::int64_t tap) { return fine_and(tap * w_.strides[axis], axis, at[axis], tap); });
    }
    return sum_products(inputs_[fine_operand_], inputs_[1], std::move(nest));
  }

  Sum fine_sum(const Dims& at) const {
    const std::int64_t first_channel = at[1] / fine_channels_ * coarse_channels_;
    Nest nest{
        .start = {offset_of(coarse_, {at[0], first_channel}), offset_of(w_, {first_channel, at[1] % fine_channels_})},
        .loops = {{coarse_channels_, {coarse_.strides[1], w_.strides[0]}}}};
    for (std::size_t axis = 2; axis < at.size(); ++axis) {
      add_axis(nest, w_.sizes[axis], [&](std::int64_t tap) -> std::optional<Pair> {
        const std::int64_t stride = geometry_.stride[axis - 2];
        const std::int64_t scaled = at[axis] + geometry_.pad[axis - 2] - tap * geometry_.dilation[axis - 2];
        if (scaled < 0 || scaled % stride != 0 || scaled / stride >= coarse_.sizes[axis]) return std::nullopt;
        return Pair{scaled / stride * coarse_.strides[axis], tap * w_.strides[axis]};
      });
    }
    return sum_products(inputs_[2 - fine_operand_], inputs_[1], std::move(nest));
  }

  Sum filter_sum(const Dims& at) const {
    const std::int64_t fine_channel = at[0] / coarse_channels_ * fine_channels_ + at[1];
    Nest nest{.start = {fine_channel * fine_.strides[1], at[0] * coarse_.strides[1]},
              .loops = {{fine_.sizes[0], {fine_.strides[0], coarse_.strides[0]}}}};
    for (std::size_t axis = 2; axis < at.size(); ++axis) {
      add_axis(nest, coarse_.sizes[axis],
               [&](std::int64_t coarse) { return fine_and(coarse * coarse_.strides[axis], axis, coarse, at[axis]); });
    }
    return sum_products(inputs_[fine_operand_], inputs_[2 - fine_operand_], std::move(nest));
  }

  const ConvProblem& problem_;
  const Inputs& inputs_;
  bool exact_;
  ConvGeometry geometry_;
  const View& fine_;
  const View& coarse_;
  const View& w_;
  int fine_operand_;
  std::int64_t fine_channels_;  // in each group
  std::int64_t coarse_channels_;
  BiasGradient bias_;
};

}  // namespace

std::unique_ptr<Definition> define(const ConvProblem& problem, const Inputs& inputs, bool exact) {
  if (problem.pass == Pass::backward_bias) return std::make_unique<BiasGradient>(problem.y, inputs[0], exact);
  return std::make_unique<Convolution>(problem, inputs, exact);
}

}  // namespace convolt::reference
