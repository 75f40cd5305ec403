// What the CPU device promises beyond conformance: every instruction set, any blocks, and its threads.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "convolt/convolt.hpp"
#include "cpu/kernels.hpp"
#include "cpu/openmp.hpp"
#include "support/layers.hpp"

namespace convolt::test {
namespace {

const Device processor;

class EachInstructionSet : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    if (GetParam() > cpu::best_instruction_set()) GTEST_SKIP() << "this processor lacks the instructions";
  }

  /// Every candidate; small blocks and splits take a small problem down the paths of a large one.
  void add(const Problem& problem, CheckOptions check = {}) {
    std::vector<Algorithm> algorithms = trials.candidates(problem);
    for (Algorithm& algorithm : algorithms) {
      auto* own = std::get_if<CpuAlgorithm>(&algorithm);
      if (own == nullptr) continue;
      own->instructions = GetParam();
      own->block_kib = random.pick({4, 16, 64, 512});
      if (own->splits > 1) own->splits = random.pick({2, 3, 7});
    }
    trials.chip.multiprocessors = random.pick({1, 2, 5, 16});
    trials.chip.cache_bytes = random.pick({0, 1 << 30});  // with none, AVX-512 streams its results
    check.effort = 1e6;
    trials.add(problem, algorithms, check);
  }

  Random random{static_cast<std::uint64_t>(GetParam())};
  Trials trials{processor, 1};
};

TEST_P(EachInstructionSet, ConvolutionsAreRight) {
  for (int index = 0; index < scaled(90); ++index) {
    Layer layer = random_layer(random, index);
    layer.views = random.one_in(3);
    if (random.one_in(3)) layer.epilogue = random_epilogue(random);
    add(random_problem(random, layer, 3e6), {.data = random.one_in(2) ? Data::integer : Data::real});
  }
  trials.expect_right();
}

/// Whole vectors of channels are read and written in place, which few drawn layers have.
TEST_P(EachInstructionSet, LayersThatFillTheirVectorsAreRight) {
  for (const DataType dtype : {DataType::f32, DataType::bf16, DataType::f16}) {
    for (const char* line :
         {"conv n=3 c=80 k=80 groups=80 input=15x23 filter=3 pad=1",
          "conv n=2 c=64 k=64 groups=64 input=13x34 filter=5 stride=2 pad=2",
          "conv n=3 c=48 k=48 groups=48 input=47 filter=9 pad=8",
          "conv n=2 c=64 k=64 groups=16 input=9x17 filter=3 pad=1", "conv n=2 c=32 k=48 input=9x11 filter=1"}) {
      for (const ListedProblem& listed : parse_line(line, {.dtype = dtype})) add(listed.problem);
    }
  }
  trials.expect_right();
}

TEST_P(EachInstructionSet, DepthwiseStencilsAreRight) {
  const auto is_direct = [](const Algorithm& algorithm) { return std::get<CpuAlgorithm>(algorithm).direct; };
  int stencils = 0;
  for (int index = 0; index < scaled(150); ++index) {
    Layer layer = random_layer(random, index);
    layer.mixed = random.one_in(8);
    layer.group_inputs = layer.group_outputs = 1;
    layer.geometry.groups = random.pick({16, 17, 24, 47, 330});
    layer.views = random.one_in(4);
    const bool gradient = layer.pass == Pass::backward_weights;
    if (!gradient && random.one_in(2)) layer.epilogue = random_epilogue(random);
    const Problem problem = random_problem(random, layer, 2e7);
    if (std::ranges::none_of(trials.candidates(problem), is_direct)) continue;
    ++stencils;
    const int data = layer.pass == Pass::backward_data || (gradient && layer.geometry.transposed) ? 2 : 0;
    const CpuAlgorithm direct{.instructions = GetParam(), .splits = random.pick({1, 2, 7}), .direct = true};
    const bool finite = !layer.epilogue.empty() || !random.one_in(3);
    trials.add(
        problem, {direct},
        {.data = random.one_in(2) ? Data::integer : Data::real, .effort = 4e6, .non_finite = finite ? -1 : data});
  }
  EXPECT_GT(stencils, scaled(40));
  trials.expect_right();
}

TEST_P(EachInstructionSet, LongStridesAreRightInPhases) {
  for (int index = 0; index < scaled(60); ++index) {
    const auto pair = [&](int low, int high) {
      return fmt::format("{}x{}", random.between(low, high), random.between(low, high));
    };
    const bool transposed = index % 2 == 0;
    const std::string line = fmt::format(
        "{} n=2 c=6 k=4 groups={} input={} filter={} stride={}x{} pad={} pass={} dtype={} layout={} {}",
        transposed ? "conv_transpose" : "conv", random.pick({1, 2}), transposed ? pair(7, 9) : pair(11, 30),
        pair(1, 11), random.between(1, 7), random.between(3, 9), pair(0, 3), transposed ? "fwd" : "bwd",
        random.pick({"f32", "bf16"}), random.pick({"nchw", "nhwc"}), index % 3 == 0 ? "terms=bias,residual" : "");
    add(parse_problem(line), {.data = Data::integer});
  }
  add(parse_problem("conv_transpose n=1 c=5 k=1 input=9 filter=37 stride=16 pass=fwd"), {.non_finite = 0});
  trials.expect_right();
}

TEST_P(EachInstructionSet, DotProductsAreRight) {
  for (const DataType dtype : {DataType::f32, DataType::bf16, DataType::f16}) {
    for (const char* line :
         {"einsum a=mk b=k out=m extents=m:531,k:77", "einsum a=k b=k out=- extents=k:70001",
          "einsum a=bmk b=bnk out=nbm extents=b:3,m:2,n:7,k:40003", "einsum a=bk b=bk out=b extents=b:9,k:3",
          "conv n=3 c=90 k=38 groups=2 input=1x1 filter=1 pass=fwd terms=scale,bias,residual activation=silu"}) {
      const Problem problem = parse_line(line, {.dtype = dtype}).at(0).problem;
      for (const int splits : {1, 3})
        trials.add(problem, {CpuAlgorithm{.instructions = GetParam(), .lanes = Lanes::steps, .splits = splits}}, {});
    }
  }
  trials.expect_right();
}

TEST_P(EachInstructionSet, ContractionsAndNormsAreRightInEachType) {
  for (const DataType dtype : {DataType::f32, DataType::bf16, DataType::f16}) {
    for (const char* line :
         {"einsum a=mk b=nk out=mn extents=m:45,n:70,k:301", "einsum a=km b=kn out=nm extents=m:45,n:70,k:300",
          "einsum a=ikc b=jkc out=ijc extents=i:13,j:9,k:22,c:35", "batchnorm shape=9x37x31x29",
          "batchnorm shape=9x37x31x29 layout=nchw activation=gelu residual=1", "batchnorm shape=20x2100",
          "batchnorm shape=35x90x3x4 layout=nchw", "batchnorm shape=3x48x9x9",
          "batchnorm shape=3x200x70 y_strides=14000x70x1", "groupnorm shape=5x60x700 groups=4 activation=silu",
          "instancenorm shape=5x6x30x70 layout=nchw", "batchnorm shape=40x20x9x7 mode=per_activation"}) {
      for (const ListedProblem& listed : parse_line(line, {.dtype = dtype})) add(listed.problem);
    }
  }
  trials.expect_right();
}

TEST_P(EachInstructionSet, NanAndInfinityAreKeptAndNotSpread) {
  for (const DataType dtype : {DataType::bf16, DataType::f16}) {
    for (const char* line : {"conv n=2 c=19 k=19 groups=19 input=9x21 filter=3 pad=1 pass=fwd",
                             "conv n=2 c=20 k=20 groups=5 input=9x21 filter=3 pad=1 pass=fwd",
                             "conv n=2 c=3 k=19 input=9x21 filter=3 pass=fwd,wrw", "batchnorm shape=4x19x9"}) {
      for (const ListedProblem& listed : parse_line(line, {.dtype = dtype})) add(listed.problem, {.non_finite = 0});
    }
  }
  trials.expect_right();
}

INSTANTIATE_TEST_SUITE_P(, EachInstructionSet,
                         testing::Values(InstructionSet::baseline, InstructionSet::avx2, InstructionSet::avx512,
                                         InstructionSet::avx512_bf16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

using Operands = std::vector<std::vector<float>>;

/// Runs a problem in f32 on fixed data, and returns every operand.
Operands run_with(int threads, const Plan& plan) {
  Random random(7);
  Operands data;
  std::vector<const void*> addresses;
  for (const Operand& operand : operands(plan.problem())) {
    for (float& value : data.emplace_back(operand.view.span()))
      value = static_cast<float>(random.between(1, 9999)) / 997;
    addresses.push_back(data.back().data());
  }
  const Buffer workspace(processor, plan.workspace_size());
  omp_set_num_threads(threads);
  plan.run(addresses, workspace.data());
  return data;
}

Plan large_plan() { return {parse_problem("conv n=1 c=32 k=32 input=60x60 filter=3 pass=fwd"), processor}; }

TEST(Threads, AnyNumberGivesTheSameBits) {
  for (const char* line : {"conv n=2 c=24 k=40 input=30x30 filter=3 pad=1", "batchnorm shape=4x24x30x30",
                           "conv n=2 c=24 k=24 groups=24 input=30x30 filter=5 stride=2 pass=fwd,bwd,wrw,bias",
                           "groupnorm shape=4x24x30x30 groups=3 layout=nchw"}) {
    for (const ListedProblem& listed : parse_line(line)) {
      for (const Candidate& candidate : rank(listed.problem, processor).candidates) {
        const Plan plan(listed.problem, processor, {.algorithm = candidate.algorithm});
        const Operands alone = run_with(1, plan);
        for (const int threads : {2, 3, 7}) {
          EXPECT_TRUE(run_with(threads, plan) == alone) << to_string(listed.problem) << ", " << threads << " threads";
        }
      }
    }
  }
}

/// OpenMP keeps a pool for each thread that calls it, so a new thread's run shows how many it was given.
std::ptrdiff_t threads_started_by_a_run(int threads) {
  const auto alive = [] {
    return std::set<std::filesystem::path>(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  std::ptrdiff_t started = 0;
  std::thread([&] {
    const auto before = alive();
    run_with(threads, large_plan());
    started = std::ranges::count_if(alive(), [&](const auto& thread) { return !before.contains(thread); });
  }).join();
  return started;
}

TEST(Threads, FollowOpenMpsSetting) {
  EXPECT_EQ(threads_started_by_a_run(1), 0);
  if (std::thread::hardware_concurrency() > 1) {
    EXPECT_EQ(threads_started_by_a_run(3), 2);
  }
}

TEST(Threads, AForkedChildGivesTheSameBits) {
  const Plan plan = large_plan();
  const Operands parents = run_with(2, plan);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(run_with(2, plan) == parents ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace convolt::test
