// The gemm family's kernels on the paths that random layers seldom reach.
#include <gtest/gtest.h>

#include "check/selection.hpp"
#include "convolt/text.hpp"
#include "runtime/backend.hpp"
#include "support/descriptors.hpp"

namespace convolt::test {
namespace {

std::vector<Device> hoppers() {
  std::vector<Device> found;
  for (const std::string& name : test_devices()) {
    if (backend(parse_device(name)).chip().target.has_wgmma()) found.push_back(parse_device(name));
  }
  return found;
}

using Cases = std::vector<std::pair<const char*, std::string>>;

/// Each line with the best candidate that has the given fields, compared bit for bit.
void expect_right(const Cases& cases, std::int64_t offset_limit = INT32_MAX) {
  for (const Device& device : hoppers()) {
    Trials trials(device, 100);
    trials.chip.offset_limit = offset_limit;
    for (const auto& [line, fields] : cases) {
      const Problem problem = parse_problem(line);
      const Choice choice = select_choices(problem, trials.chip, {.algorithms = {"gemm " + fields}}).at(0);
      EXPECT_LE(choice.candidate.workspace, offset_limit) << line;
      trials.add(problem, {choice.candidate.algorithm}, {.data = Data::integer, .effort = 4e6});
    }
    trials.expect_right();
  }
}

TEST(GemmKernels, EachGatherIsRight) {
  const char* forward = "conv n=3 c=64 k=64 input=20x18 filter=3x3 pad=1x2 pass=fwd dtype=bf16";
  const char* weights = "conv n=3 c=64 k=64 input=20x18 filter=3x3 pad=1x2 pass=wrw dtype=bf16";
  const std::string tile = "pipeline=ping_pong tile_m=64 tile_n=192 tile_k=64 splits=1 ";
  expect_right({{forward, tile + "swapped=true gather=box"},
                {forward, tile + "swapped=true gather=im2col"},
                {forward, tile + "swapped=true gather=strip"},
                {forward, tile + "swapped=true gather=patch"},
                {weights, tile + "swapped=false gather=box"},
                {weights, tile + "swapped=false gather=im2col"},
                {weights, tile + "swapped=false gather=strip"}});
}

TEST(GemmKernels, BiasGradientsComeFromTheTilesOfEitherInput) {
  const char* padded = "conv n=2 c=64 k=72 input=2x9x10 filter=3 pad=1 pass=wrw dtype=bf16 dbias=1";
  const char* grouped = "conv n=3 c=144 k=400 groups=2 input=8x16 filter=1 pass=wrw dtype=f16 layout=nchw dbias=1";
  const std::string cooperative = "sums_bias=true pipeline=cooperative tile_m=128 tile_n=128 tile_k=64 ";
  const std::string ping_pong = "sums_bias=true pipeline=ping_pong tile_m=128 tile_n=64 tile_k=64 ";
  const Cases cases{{padded, cooperative + "swapped=false gather=box splits=1"},
                    {padded, cooperative + "swapped=true gather=im2col splits=2"},
                    {padded, ping_pong + "swapped=true gather=strip splits=3"},
                    {grouped, ping_pong + "swapped=false repack_a=none repack_b=none splits=2"},
                    {grouped, cooperative + "swapped=true repack_a=none repack_b=none splits=1"}};
  for (const auto& [line, fields] : cases) {
    const Choice choice =
        select_choices(parse_problem(line), typical_chip(sm_90), {.algorithms = {"gemm " + fields}})[0];
    for (const Kernel& kernel : kernels_of(choice.program)) EXPECT_FALSE(kernel.name.contains("norm")) << fields;
  }
  expect_right(cases);
}

TEST(GemmKernels, BothPipelinesAreRightOverManyRounds) {
  const char* line = "einsum a=bmk b=bkn out=bmn extents=b:7,m:264,n:136,k:200 dtype=f16";
  expect_right({{line, "pipeline=cooperative tile_m=128 tile_n=64 splits=1"},
                {line, "pipeline=ping_pong tile_m=64 tile_n=64 splits=3"}});
}

TEST(GemmKernels, PhasesWithoutTapsStillGetTheEpilogue) {
  expect_right({{"conv n=2 c=64 k=32 input=17x18 filter=1x2 stride=2x3 pass=bwd dtype=bf16 terms=bias,residual",
                 "pipeline=ping_pong splits=1"}});
}

TEST(GemmKernels, RepackedOperandsAreRight) {
  expect_right({{"conv n=2 c=36 k=70 input=9x13 filter=3x3 pad=1 pass=fwd dtype=tf32 layout=nchw",
                 "pipeline=cooperative tile_m=128 repack_a=k_major repack_b=k_major repack_e=true"},
                {"conv n=2 c=36 k=70 input=9x13 filter=3x3 pad=1 pass=wrw dtype=bf16 layout=nchw",
                 "pipeline=cooperative tile_m=128 repack_a=mn_major repack_b=mn_major"}});
}

TEST(GemmKernels, BandsOfAnImageAreRight) {
  const std::string fields = "pipeline=ping_pong tile_m=64 tile_n=64 repack_a=k_major repack_b=k_major bands=";
  expect_right(
      {{"conv n=2 c=40 k=36 input=32x9 filter=3x3 pad=1 pass=wrw dtype=tf32 layout=nchw", fields + "16"},
       {"conv n=1 c=40 k=36 input=7x59 filter=3x3 stride=2 pad=1 pass=wrw dtype=tf32", fields + "30"},
       {"conv n=3 c=40 k=36 input=3x11x7 filter=1x3x3 pad=0x2x2 dilation=2 pass=wrw dtype=tf32", fields + "11"},
       {"conv n=4 c=40 k=36 input=256 filter=9 pad=4 pass=wrw dtype=tf32 layout=nchw", fields + "8"}});
}

TEST(GemmKernels, AFilterAsLargeAsTheInputIsRightBackward) {
  expect_right({{"conv n=70 c=24 k=40 input=4x5 filter=4x5 pass=bwd dtype=bf16", "splits=1"},
                {"conv_transpose n=70 c=40 k=24 input=1x6 filter=4x3 pass=fwd dtype=bf16 terms=bias", "splits=1"}});
}

TEST(GemmKernels, ALongStrideIsRightInRunsOfPhases) {
  const char* audio =
      "conv_transpose n=2 c=40 k=1 input=70 filter=56 stride=24 pad=8 pass=fwd dtype=bf16 terms=residual";
  expect_right(
      {{audio, "pipeline=portable"},
       {audio, "pipeline=ping_pong"},
       {"conv n=2 c=3 k=24 input=37x43 filter=8x11 stride=8x9 pad=0x2 pass=bwd dtype=bf16", "pipeline=portable"}});
}

TEST(GemmKernels, SlabsPastAnOddEndAreCopiedAligned) {
  expect_right({{"conv n=4 c=174 k=1044 input=7x7 filter=1x1 pass=fwd dtype=bf16",
                 "pipeline=cooperative tile_m=128 tile_n=192 splits=1 swapped=false repack_a=mn_major "
                 "repack_b=mn_major"}});
}

TEST(GemmKernels, LargeRepackedOperandsAreRightInSlices) {
  const std::string tile = "pipeline=ping_pong tile_m=64 tile_n=64 ";
  const std::string forward = tile + "splits=1 repack_a=k_major repack_b=k_major";
  const std::string weights = tile + "splits=2 gather=im2col repack_a=mn_major repack_b=mn_major";
  expect_right(
      {{"conv n=1 c=24 k=16 input=90x37 filter=3 pad=2 dilation=2 pass=fwd dtype=bf16 layout=nchw terms=residual",
        forward},
       {"conv n=1 c=16 k=24 input=151x37 filter=3 pad=1 stride=2 pass=bwd dtype=bf16 layout=nchw",
        forward + " repack_e=true"},
       {"conv n=1 c=24 k=16 input=90x37 filter=3 pad=1 pass=wrw dtype=bf16 layout=nchw", weights},
       {"conv n=21 c=24 k=16 input=9x13 filter=3 pad=1 pass=wrw dtype=bf16 layout=nchw", weights},
       {"conv n=2 c=8 k=8 input=50x32 filter=3 pad=1 pass=wrw dtype=tf32",
        tile + "splits=2 repack_a=k_major repack_b=k_major bands=16"}},
      1 << 19);
}

TEST(GemmKernels, AVeryLongReductionIsRightWithNoWorkspace) {
  const Problem problem = parse_problem("conv n=3 c=24 k=40 input=31x29 filter=3 pass=wrw dtype=bf16");
  for (const Device& device : hoppers()) {
    Trials trials(device, 1);
    const auto plain = kernels_of(choose(problem, trials.chip, {.algorithm = GemmAlgorithm{}}).program);
    trials.chip.longest_chain = 1536;
    EXPECT_NE(kernels_of(choose(problem, trials.chip, {.algorithm = GemmAlgorithm{}}).program), plain);
    trials.add(problem, {GemmAlgorithm{}}, {.data = Data::integer});
    trials.expect_right();
  }
}

TEST(GemmKernels, AnyChainOfTransformsIsRight) {
  std::vector<Device> devices = hoppers();
  devices.push_back({.kind = DeviceKind::cpu});
  for (const Device& device : devices) {
    Random random(2);
    Trials trials(device, scaled(12));
    for (int index = 0; index < scaled(30) && trials.has_room(); ++index) {
      const Problem problem = random_gemm(random, random.pick({DataType::bf16, DataType::tf32}), 72);
      const std::vector<Algorithm> all = trials.candidates(problem);
      if (all.empty()) continue;
      trials.add(problem, {all[random.between(0, std::ssize(all) - 1)]}, {.data = Data::integer});
    }
    trials.expect_right();
  }
}

}  // namespace
}  // namespace convolt::test
