// Normalisation's rules, text and planning, with no kernel run.
#include <gmock/gmock.h>

#include "convolt/text.hpp"
#include "problem/norm_lowering.hpp"
#include "select/choice.hpp"

namespace convolt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

NormProblem norm(const std::string& line) { return std::get<NormProblem>(parse_problem(line)); }

std::vector<Kernel> kernels(const std::string& line, const NormAlgorithm& algorithm) {
  return kernels_of(choose(parse_problem(line), typical_chip(sm_90), {.algorithm = algorithm}).program);
}

TEST(NormText, ReadsWhatItPrints) {
  for (const char* line :
       {"batchnorm shape=4x6x5 mode=per_activation pass=infer dtype=f16 layout=nchw scale=0 epsilon=0.001",
        "batchnorm shape=4x6x5 pass=train dtype=f32 layout=nhwc y_align=4 saved=0 momentum=0.25 running_dtype=bf16",
        "groupnorm shape=4x6x5 groups=3 pass=bwd dtype=bf16 layout=nhwc activation=silu residual=1 gradients=dx,dbias",
        "instancenorm shape=4x6x5x2 pass=train dtype=f32 layout=nchw x_strides=0x10x2x1"}) {
    EXPECT_EQ(to_string(parse_problem(line)), line);
  }
}

TEST(NormRules, NameTheArgument) {
  for (const auto& [line, message] : {std::pair{"groupnorm shape=4x6x5 groups=4", "groups: is 4"},
                                      {"groupnorm shape=4x6x5 groups=0", "groups: is 0"},
                                      {"instancenorm shape=4x6x5 pass=infer", "no running statistics"},
                                      {"instancenorm shape=4x6x5 running=1", "no running statistics"},
                                      {"batchnorm shape=4", "2 to 5 axes"},
                                      {"batchnorm shape=4x6 epsilon=-1", "epsilon: is -1"},
                                      {"batchnorm shape=4x6 momentum=nan", "momentum: is nan"},
                                      {"batchnorm shape=4x6 y_strides=0x1", "y: "}}) {
    EXPECT_THAT([text = line] { parse_line(text); }, ThrowsMessage<InvalidArgument>(HasSubstr(message))) << line;
  }
  NormProblem problem = norm("batchnorm shape=4x6 pass=bwd scale=0 bias=0");
  problem.dx = packed({4, 7});
  EXPECT_THAT([&] { validate(problem); }, ThrowsMessage<InvalidArgument>(HasSubstr("dx: has sizes 4x7")));
  problem.dx.reset();
  EXPECT_THAT([&] { validate(problem); }, ThrowsMessage<InvalidArgument>(HasSubstr("none of dx")));
}

TEST(NormOperands, ABackwardPassReadsBiasAndResidualOnlyUnderAnActivation) {
  using enum NormOperand;
  EXPECT_THAT(norm_operands(norm("batchnorm shape=4x6 pass=bwd residual=1 gradients=dx")),
              ElementsAre(x, dy, dx, scale, mean, inverse_deviation));
  EXPECT_THAT(norm_operands(norm("batchnorm shape=4x6 pass=bwd_infer residual=1 gradients=dx activation=relu")),
              ElementsAre(x, dy, dx, residual, scale, bias, running_mean, running_variance));
}

TEST(NormLowering, MergesTheAxesThatEveryTensorStepsThroughEvenly) {
  EXPECT_THAT(lower(norm("batchnorm shape=2x3x4x5x6 pass=train")).spatial, ElementsAre(1, 1, 120));
  EXPECT_THAT(lower(norm("batchnorm shape=2x3x4x5x6 pass=train layout=nchw y_strides=480x160x40x8x1")).spatial,
              ElementsAre(1, 20, 6));
  const LoweredNorm positions = lower(norm("batchnorm shape=2x3x4x5 pass=train layout=nchw mode=per_activation"));
  EXPECT_EQ(positions.mode, NormMode::spatial);
  EXPECT_EQ(positions.channels, 60);
}

TEST(NormPlanning, SizesMomentumAndEpsilonCompileNothing) {
  for (const NormSchedule schedule : {NormSchedule::whole, NormSchedule::finished}) {
    EXPECT_EQ(kernels("batchnorm shape=32x64x56x56 pass=train", {.schedule = schedule, .vector = 4, .lanes = 4}),
              kernels("batchnorm shape=3x200x9x1x7 pass=train momentum=0.001 epsilon=0.1 bias=0 running_dtype=f16",
                      {.schedule = schedule, .vector = 4, .lanes = 50}));
  }
}

TEST(NormPlanning, HugeAndLopsidedProblemsNeedNoWorkspace) {
  for (const char* line :
       {"batchnorm shape=70x32x100x100x100", "batchnorm shape=5000000000x1", "batchnorm shape=2x3000000001",
        "groupnorm shape=1x999983x7 groups=1", "instancenorm shape=90000x3000x9"}) {
    for (const Layout layout : {Layout::nchw, Layout::nhwc}) {
      for (const ListedProblem& listed : parse_line(line, {DataType::bf16, layout})) {
        for (const Target target : {sm_90, gfx942}) {
          EXPECT_EQ(choose(listed.problem, typical_chip(target), {.workspace_limit = 0}).candidate.workspace, 0)
              << line;
        }
      }
    }
  }
}

}  // namespace
}  // namespace convolt
