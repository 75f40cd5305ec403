// The definitions of the GEMM over descriptors and of contraction.
#include "problem/einsum.hpp"
#include "reference/product.hpp"

namespace convolt::reference {
namespace {

class Gemm final : public Definition {
 public:
  Gemm(const GemmProblem& problem, const Inputs& inputs, bool exact)
      : problem_(problem), inputs_(inputs), exact_(exact), depth_(problem.a.lengths()[2]) {}

  double cost(int /*operand*/) const override {
    return 100 * static_cast<double>(depth_);  // following two chains of transforms costs far more than the product
  }

  View space(int /*operand*/, const View& /*view*/) const override { return packed(problem_.e.lengths()); }

  std::int64_t offset(int /*operand*/, const Dims& at, std::int64_t /*in_space*/) const override {
    return problem_.e.offset(at).value_or(-1);
  }

  Expected evaluate(int /*operand*/, const Dims& at) const override {
    Sum sum;
    for (std::int64_t k = 0; k < depth_; ++k) {
      sum.add(read(0, problem_.a, {at[0], at[1], k}) * read(1, problem_.b, {at[0], at[2], k}));
    }
    return finish(accumulated(sum, problem_.dtype, exact_), problem_.epilogue,
                  [&](std::size_t term) { return read(3 + term, problem_.d[term], at); });
  }

 private:
  double read(std::size_t operand, const Descriptor& descriptor, Dims at) const {
    const auto offset = descriptor.offset(std::move(at));
    return offset ? inputs_[operand][*offset] : 0;
  }

  const GemmProblem& problem_;
  const Inputs& inputs_;
  bool exact_;
  std::int64_t depth_;
};

class Contraction final : public Definition {
 public:
  Contraction(const ContractionProblem& problem, const Inputs& inputs, bool exact)
      : problem_(problem), inputs_(inputs), exact_(exact) {
    const auto indices = parse_einsum(problem.equation, problem.a.sizes, problem.b.sizes).indices;
    const auto loop_of = [&](char index) {
      Nest::Loop loop{.count = 1};
      follow(index, indices[0], problem.a, loop.count, loop.step.a);
      follow(index, indices[1], problem.b, loop.count, loop.step.b);
      return loop;
    };
    for (const char index : indices[2]) kept_.push_back(loop_of(index).step);
    std::string seen = indices[2];
    for (const char index : indices[0] + indices[1]) {
      if (!seen.contains(index)) summed_.push_back(loop_of(index));
      seen += index;
    }
  }

  double cost(int /*operand*/) const override {
    double terms = 1;
    for (const Nest::Loop& loop : summed_) terms *= static_cast<double>(loop.count);
    return terms;
  }

  Expected evaluate(int /*operand*/, const Dims& at) const override {
    Nest nest{.loops = summed_};
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      nest.start = {nest.start.a + at[axis] * kept_[axis].a, nest.start.b + at[axis] * kept_[axis].b};
    }
    return finish(accumulated(sum_products(inputs_[0], inputs_[1], std::move(nest)), problem_.dtype, exact_),
                  problem_.epilogue,
                  [&](std::size_t term) { return inputs_[3 + term][offset_of(problem_.d[term], at)]; });
  }

 private:
  /// An index that an operand repeats walks its diagonal; an extent of 1 broadcasts.
  static void follow(char index, const std::string& indices, const View& view, std::int64_t& count,
                     std::int64_t& step) {
    for (std::size_t axis = 0; axis < indices.size(); ++axis) {
      if (indices[axis] != index || view.sizes[axis] == 1) continue;
      count = view.sizes[axis];
      step += view.strides[axis];
    }
  }

  const ContractionProblem& problem_;
  const Inputs& inputs_;
  bool exact_;
  std::vector<Pair> kept_;  // a step along each of e's axes
  std::vector<Nest::Loop> summed_;
};

}  // namespace

std::unique_ptr<Definition> define(const GemmProblem& problem, const Inputs& inputs, bool exact) {
  return std::make_unique<Gemm>(problem, inputs, exact);
}

std::unique_ptr<Definition> define(const ContractionProblem& problem, const Inputs& inputs, bool exact) {
  return std::make_unique<Contraction>(problem, inputs, exact);
}

}  // namespace convolt::reference
