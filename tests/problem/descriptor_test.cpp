// Descriptors, their reduction to strides and bounds, and the problems that are made of them.
#include <gmock/gmock.h>

#include "convolt/convolt.hpp"
#include "problem/gemm_form.hpp"
#include "support/descriptors.hpp"

namespace convolt::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Descriptor, EachTransformMovesCoordinatesAsItSays) {
  const Descriptor matrix(View{{4, 6}, {10, 1}});
  EXPECT_EQ(matrix.pad(1, 2, 1).offset({3, 2}), 30);
  EXPECT_EQ(matrix.pad(1, 2, 1).offset({3, 1}), std::nullopt);
  EXPECT_EQ(matrix.pad(1, 2, 1).offset({3, 8}), std::nullopt);
  EXPECT_EQ(matrix.embed(1, {2, 3}, {3, -1}, 2).offset({1, 1, 2}), 13);
  EXPECT_EQ(matrix.unmerge(1, {2, 3}).offset({2, 1, 1}), 24);
  EXPECT_EQ(matrix.merge({{1, 0}}).offset({9}), 12);
  EXPECT_EQ(matrix.slice(0, 1, 3).offset({1, 5}), 25);
  EXPECT_EQ(matrix.broadcast(1, 7).offset({2, 6, 3}), 23);
  EXPECT_THAT(matrix.pad(0, 1, 2).slice(1, 2, 5).broadcast(0, 2).merge({{}, {0, 2}, {1}}).lengths(),
              ElementsAre(1, 6, 7));
}

TEST(Descriptor, ATransformThatDoesNotFitIsRefused) {
  const Descriptor matrix(packed({4, 6}));
  EXPECT_THROW(matrix.pad(2, 1, 1), InvalidArgument);
  EXPECT_THROW(matrix.pad(0, -1, 1), InvalidArgument);
  EXPECT_THROW(matrix.embed(1, {2, 3}, {4, 1}), InvalidArgument);
  EXPECT_THROW(matrix.unmerge(1, {2, 2}), InvalidArgument);
  EXPECT_THROW(matrix.merge({{0}, {0, 1}}), InvalidArgument);
  EXPECT_THROW(matrix.slice(0, 2, 5), InvalidArgument);
}

TEST(Descriptor, AnOutputMayNotRepeatAnElement) {
  const Descriptor square(packed({1, 4, 4}));
  const Descriptor row(packed({1, 7}));
  for (const Descriptor& e : {row.embed(1, {4, 4}, {1, 1}), row.slice(1, 0, 4).broadcast(1, 4)}) {
    EXPECT_THAT([&] { validate(GemmProblem{.a = square, .b = square, .e = e}); },
                ThrowsMessage<InvalidArgument>(HasSubstr("e: ")));
  }
}

/// Every place of an operand over some lists of axes, sorted: the form may number the indices in any order.
std::vector<std::optional<std::int64_t>> places(const GemmForm& form, int operand, const std::vector<FormAxis>& rows,
                                                const std::vector<FormAxis>& columns) {
  std::vector<Step> steps{form.operands[operand].origin};
  for (const auto* axes : {&form.batch, &rows, &columns}) {
    for (const FormAxis& axis : *axes) {
      const std::size_t before = steps.size();
      for (std::size_t index = before; index < before * axis.length; ++index) {
        steps.push_back(steps[index - before] + axis.steps[operand]);
      }
    }
  }
  std::vector<std::optional<std::int64_t>> found;
  for (const Step& step : steps) found.push_back(form.operands[operand].locate(step));
  std::ranges::sort(found);
  return found;
}

std::vector<std::optional<std::int64_t>> places(const Descriptor& descriptor) {
  const Dims& lengths = descriptor.lengths();
  std::vector<std::optional<std::int64_t>> found;
  for (std::int64_t index = 0; index < lengths[0] * lengths[1] * lengths[2]; ++index) {
    found.push_back(
        descriptor.offset({index / lengths[2] / lengths[1], index / lengths[2] % lengths[1], index % lengths[2]}));
  }
  std::ranges::sort(found);
  return found;
}

TEST(GemmForm, ReachesTheElementsThatTheChainsDo) {
  Random random(1);
  int windowed = 0;
  int general = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const GemmProblem problem = random_gemm(random, DataType::f32, 12);
    const GemmForm form = reduce(problem);
    ASSERT_EQ(places(form, GemmForm::a, form.m, form.k), places(problem.a)) << trial;
    ASSERT_EQ(places(form, GemmForm::b, form.n, form.k), places(problem.b)) << trial;
    ASSERT_EQ(places(form, GemmForm::e, form.m, form.n), places(problem.e)) << trial;
    for (const FormOperand& operand : form.operands) {
      windowed += operand.limits.empty() ? 0 : 1;
      general += operand.general ? 1 : 0;
    }
  }
  EXPECT_GT(windowed, 10);
  EXPECT_GT(general, 10);
}

TEST(StridedGemm, FollowsTransposesAndLeadingDimensions) {
  const GemmProblem problem = gemm_problem(StridedGemm{.batch = 2,
                                                       .m = 3,
                                                       .n = 4,
                                                       .k = 5,
                                                       .a = {.transposed = true, .leading = 8},
                                                       .b = {.batch_stride = 0},
                                                       .beta = 2});
  EXPECT_EQ(problem.a.offset({1, 2, 4}), 40 + 4 * 8 + 2);
  EXPECT_EQ(problem.b.offset({1, 3, 2}), 2 * 4 + 3);
  EXPECT_THAT(problem.d, ElementsAre(problem.e));
  EXPECT_THAT([] { gemm_problem(StridedGemm{.m = 3, .n = 4, .k = 5, .a = {.leading = 4}}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("a: leading dimension is 4")));
}

TEST(Einsum, FollowsNumpysRules) {
  EXPECT_THAT(contraction_output_sizes("...ik,...kj", {7, 1, 3, 4}, {2, 4, 5}), ElementsAre(7, 2, 3, 5));
  EXPECT_THAT(contraction_output_sizes("i,j->ji", {3}, {4}), ElementsAre(4, 3));
  EXPECT_THAT(contraction_output_sizes("iz,i->", {3, 9}, {1}), ElementsAre());
}

TEST(Einsum, AnErrorNamesTheIndex) {
  for (const auto& [equation, message] : {std::pair{"ik,kj->iz", "'z'"},
                                          {"ik,kj->ii", "'i'"},
                                          {"ik,jk->ij", "'k'"},
                                          {"ii,kj->kj", "'i'"},
                                          {"i2,kj", "'2'"},
                                          {"ik,kj,jl", "3 operands"}}) {
    EXPECT_THAT([text = equation] { contraction_output_sizes(text, {3, 4}, {4, 5}); },
                ThrowsMessage<InvalidArgument>(HasSubstr(message)))
        << equation;
  }
}

}  // namespace
}  // namespace convolt::test
