// Normalisation against the reference: each schedule and walk, options, views, and limits.
#include "convolt/text.hpp"
#include "families/norm/devices.hpp"
#include "select/choice.hpp"
#include "support/layers.hpp"

namespace convolt::test {
namespace {

class NormKernels : public OnEachDevice {
 protected:
  using Lines = std::initializer_list<const char*>;

  /// The second simulator checks another wave size, which the first few kernels of each test show.
  Trials trials(int kernels = 40) const {
    return {device, scaled(device.simulated.vendor == Vendor::amd ? 3 : kernels)};
  }

  static void expect_right(Trials trials, Lines lines, std::size_t most, const CheckOptions& check = {}) {
    for (const char* line : lines) {
      for (const ListedProblem& listed : parse_line(line)) {
        std::vector<Algorithm> algorithms = one_of_each_kind(trials.candidates(listed.problem));
        algorithms.resize(std::min(algorithms.size(), most));
        trials.add(listed.problem, algorithms, check);
      }
    }
    trials.expect_right();
  }

  static constexpr std::size_t each_kind = 100;
};

TEST_P(NormKernels, GeneralKernelsAreRight) {
  if (device.kind == DeviceKind::cpu) GTEST_SKIP() << "they are for GPUs";
  Trials general = trials(12);
  for (const char* line : {"batchnorm shape=3x37x5x7 pass=train,bwd", "groupnorm shape=2x9x50 groups=3 layout=nchw"}) {
    for (const ListedProblem& listed : parse_line(line)) {
      for (const Choice& choice : general_choices(listed.problem, general.chip))
        general.add(listed.problem, {choice.candidate.algorithm}, {});
    }
  }
  general.expect_right();
}

TEST_P(NormKernels, EachScheduleAndWalkIsRight) {
  expect_right(
      trials(),
      {"batchnorm shape=9x24x12x10 dtype=bf16", "batchnorm shape=4x54x6x10 dtype=bf16",
       "batchnorm shape=5x16x7x7 dtype=bf16 layout=nchw", "batchnorm shape=3x3x33x35 dtype=bf16 layout=nchw",
       "batchnorm shape=11x8x3x5 dtype=bf16 mode=per_activation", "batchnorm shape=300x40 dtype=bf16",
       "groupnorm shape=3x48x9x8 groups=4 dtype=bf16", "groupnorm shape=2x6x3x9x11 groups=2 dtype=bf16 layout=nchw",
       "instancenorm shape=3x8x100 dtype=bf16", "conv n=5 c=1 k=24 input=9x9 filter=1 pass=bias dtype=bf16"},
      each_kind);
}

TEST_P(NormKernels, EveryCandidateIsRight) {
  Trials all = trials();
  for (const ListedProblem& listed : parse_line("groupnorm shape=2x80x5x6 groups=4 dtype=bf16")) {
    all.add(listed.problem, all.candidates(listed.problem));
  }
  all.expect_right();
}

TEST_P(NormKernels, ActivationsGoBothWays) {
  Trials all = trials();
  for (const std::string activation :
       {"leaky_relu:0.1", "clamp:0:1", "sigmoid", "tanh", "silu", "gelu", "hard_swish"}) {
    const Problem problem = parse_problem("batchnorm shape=7x8x5 pass=bwd activation=" + activation);
    all.add(problem, {all.candidates(problem).at(0)});
  }
  all.expect_right();
}

TEST_P(NormKernels, FusesAResidualInPlace) {
  expect_right(trials(),
               {"batchnorm shape=6x16x9x9 dtype=f16 activation=relu residual=1 pass=infer,train,bwd,bwd_infer"},
               each_kind, {.in_place = true});
}

TEST_P(NormKernels, TakesAnySetOfOptionalOperands) {
  expect_right(
      trials(),
      {"batchnorm shape=9x24x5 dtype=bf16 scale=0 bias=0 running=0 saved=0",
       "batchnorm shape=9x24x5 dtype=bf16 parameter_dtype=bf16 running_dtype=f16 saved_dtype=bf16 momentum=0.7",
       "batchnorm shape=9x24x5 dtype=bf16 pass=bwd gradients=dscale",
       "groupnorm shape=9x24x5 groups=3 dtype=bf16 pass=bwd gradients=dbias",
       "groupnorm shape=9x24x5 groups=3 dtype=bf16 scale=0 bias=0",
       "batchnorm shape=9x24x5 dtype=bf16 pass=bwd_infer gradients=dx"},
      each_kind);
}

TEST_P(NormKernels, ANonFiniteValueStaysInItsStatistic) {
  for (const int operand : {0, 1}) {
    expect_right(trials(),
                 {"batchnorm shape=3x16x33x3 dtype=bf16 layout=nchw", "groupnorm shape=3x48x9x8 groups=12 dtype=bf16",
                  "batchnorm shape=9x24x5 dtype=bf16 pass=bwd_infer gradients=dx"},
                 each_kind, {.non_finite = operand});
  }
}

TEST_P(NormKernels, NeedsNoWorkspace) {
  Trials frugal = trials();
  frugal.workspace_limit = 0;
  expect_right(
      frugal,
      {"groupnorm shape=2x8200x3 groups=1 dtype=bf16", "groupnorm shape=2x600x8 groups=1 dtype=bf16 layout=nchw",
       "batchnorm shape=4x54x6x10 dtype=bf16 pass=train", "conv n=5 c=1 k=24 input=9x9 filter=1 pass=bias dtype=bf16"},
      1);
}

TEST_P(NormKernels, TakesOffsetsPast32Bits) {
  Trials wide = trials();
  wide.chip.offset_limit = 100;
  expect_right(wide, {"groupnorm shape=2x6x9x11 groups=2 layout=nchw pass=bwd", "batchnorm shape=9x24x5 pass=train"},
               each_kind);
}

TEST_P(NormKernels, TakesAnyViews) {
  Random random(1);
  Trials all = trials(12);
  for (int count = 0; count < scaled(30); ++count) {
    const std::string line = random.pick({"batchnorm", "batchnorm mode=per_activation", "groupnorm groups=2"}) +
                             std::string(random.pick({" shape=5x6", " shape=3x8x16", " shape=2x10x3x5x8"})) +
                             random.pick({" pass=train", " pass=bwd"}) + random.pick({" layout=nchw", " layout=nhwc"});
    auto problem = std::get<NormProblem>(parse_problem(line, {.dtype = random.pick({DataType::f32, DataType::f16})}));
    problem.x = distorted(random, problem.x, problem.dtype, true);
    problem.y = distorted(random, problem.y, problem.dtype, is_backward(problem.pass));
    problem.dx = distorted(random, *problem.dx, problem.dtype, false);
    const std::vector<Algorithm> candidates = all.candidates(problem);
    all.add(problem, {candidates.at(random.between(0, std::ssize(candidates) - 1))});
  }
  all.expect_right();
}

TEST_P(NormKernels, AnEmptyInputGivesZerosAndKeepsTheRunningStatistics) {
  expect_right(
      trials(),
      {"batchnorm shape=0x8x5 pass=train,bwd,bwd_infer", "batchnorm shape=3x8x0 saved=0 pass=train",
       "groupnorm shape=3x8x0 groups=2", "instancenorm shape=0x8x5", "conv n=0 c=1 k=5 input=9 filter=1 pass=bias"},
      1);
}

TEST_P(NormKernels, SumsABroadcastBiasGradient) {
  expect_right(trials(),
               {"conv n=3 c=1 k=8 input=9x4 filter=1 pass=bias y_strides=8x1x0x0",
                "conv n=3 c=1 k=8 input=9x4 filter=1 pass=bias y_strides=0x0x0x0"},
               1);
}

TEST_P(NormKernels, ClustersAndLongWalksAreRight) {
  if (!target_of(device).is_gpu()) GTEST_SKIP() << "the CPU has no blocks";
  Trials all = trials();
  for (const ListedProblem& listed : parse_line("groupnorm shape=2x16x40x33 groups=1")) {
    all.add(
        listed.problem,  // 330 slabs of four rows, which is more than one part holds
        {NormAlgorithm{.threads = 64, .unroll = 1, .lanes = 16},
         NormAlgorithm{.threads = 64, .unroll = 1, .lanes = 16, .cluster = 4},
         NormAlgorithm{.schedule = NormSchedule::whole_twice, .threads = 64, .unroll = 1, .lanes = 4, .cluster = 2}});
  }
  all.expect_right();
}

INSTANTIATE_TEST_SUITE_P(, NormKernels, testing::ValuesIn(OnEachDevice::names()), OnEachDevice::name);

}  // namespace
}  // namespace convolt::test
