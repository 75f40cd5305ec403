// The gemm family's rules and choices, with no kernel run.
#include <gmock/gmock.h>

#include "convolt/convolt.hpp"
#include "select/choice.hpp"
#include "support/files.hpp"

namespace convolt::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const Chip hopper = typical_chip(sm_90);

std::vector<Candidate> gemm_candidates(const Problem& problem, const Chip& chip = hopper) {
  std::vector<Candidate> all = rank(problem, chip).candidates;
  std::erase_if(all, [](const Candidate& one) { return !std::holds_alternative<GemmAlgorithm>(one.algorithm); });
  std::ranges::stable_sort(all, {}, &Candidate::estimated_microseconds);
  return all;
}

GemmAlgorithm best(const std::string& line) {
  return std::get<GemmAlgorithm>(gemm_candidates(parse_problem(line)).at(0).algorithm);
}

TEST(GemmPlanning, WideLayersTakeHoppersPipelineInEveryPassAndLayout) {
  for (const char* geometry :
       {"filter=1", "filter=3 pad=1", "filter=3 pad=1 stride=2", "filter=3 dilation=4 groups=2"}) {
    for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
      const std::string line = std::string("conv n=64 c=512 k=512 input=32x32 ") + geometry;
      for (const ListedProblem& listed : parse_line(line, {DataType::bf16, layout})) {
        const auto algorithm = std::get<GemmAlgorithm>(gemm_candidates(listed.problem).at(0).algorithm);
        EXPECT_NE(algorithm.pipeline, Pipeline::portable) << to_string(listed.problem);
        if (layout == Layout::nchw) continue;
        EXPECT_TRUE(algorithm.repack_a == Repack::none && algorithm.repack_b == Repack::none && !algorithm.repack_e)
            << to_string(listed.problem);
      }
    }
  }
}

TEST(GemmPlanning, OnlyAProblemOfFewTilesIsSplit) {
  EXPECT_GT(best("einsum a=km b=kn out=mn extents=m:256,n:512,k:65536 dtype=bf16").splits, 4);
  EXPECT_EQ(best("einsum a=km b=kn out=mn extents=m:4096,n:4096,k:4096 dtype=bf16").splits, 1);
}

TEST(GemmPlanning, NoSumOfTheMatrixUnitsIsLongerThanTheirTruncationAllows) {
  const Problem problem = parse_problem("einsum a=km b=kn out=mn extents=m:2048,n:2048,k:3000000 dtype=f16");
  const std::vector<Candidate> all = gemm_candidates(problem);
  EXPECT_NE(std::get<GemmAlgorithm>(all.at(0).algorithm).pipeline, Pipeline::portable);
  EXPECT_EQ(all.back().workspace, 0);
  for (const Candidate& candidate : all) {
    const auto& algorithm = std::get<GemmAlgorithm>(candidate.algorithm);
    EXPECT_TRUE(algorithm.splits >= 3 || algorithm.pipeline == Pipeline::portable) << describe(algorithm);
  }
}

TEST(GemmPlanning, StridedBackwardDataCostsWhatItsForwardPassDoes) {
  const std::string line = "conv n=128 c=512 k=512 input=32x32 filter=3 pad=1 stride=2 dtype=f32 pass=";
  EXPECT_LT(gemm_candidates(parse_problem(line + "bwd")).at(0).estimated_microseconds,
            1.3 * gemm_candidates(parse_problem(line + "fwd")).at(0).estimated_microseconds);
}

TEST(GemmPlanning, AnInverseStftCostsLittleMoreThanTheTransform) {
  const std::string line = "conv n=16 c=1 k=514 input=128352 filter=512 stride=160 dtype=bf16 pass=";
  EXPECT_LT(gemm_candidates(parse_problem(line + "bwd")).at(0).estimated_microseconds,
            10 * gemm_candidates(parse_problem(line + "fwd")).at(0).estimated_microseconds);
}

TEST(GemmPlanning, EveryFieldCaseHasACandidateWithNoWorkspaceAndADefaultWithLittle) {
  const std::string path = CONVOLT_SOURCE_DIR "/bench/corpus/field_cases.txt";
  for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
    for (const ListedProblem& listed : read_problems(contents_of(path), path, {DataType::bf16, layout}).problems) {
      if (!std::holds_alternative<ConvProblem>(listed.problem) || work(listed.problem).flops == 0) continue;
      for (const Target target : {sm_80, sm_90, gfx942}) {
        const std::vector<Candidate> all = gemm_candidates(listed.problem, typical_chip(target));
        ASSERT_GT(std::ranges::count(all, 0U, &Candidate::workspace), 0) << to_string(listed.problem);
        EXPECT_LE(all[0].workspace, 256U << 20) << to_string(listed.problem);
      }
    }
  }
}

TEST(GemmPlanning, ANewBatchOrImageSizeCompilesNothing) {
  const auto kernels = [](const std::string& sizes, const GemmAlgorithm& algorithm) {
    const Problem problem = parse_problem("conv c=128 k=128 filter=3 pad=1 pass=fwd dtype=bf16 " + sizes);
    return kernels_of(choose(problem, hopper, {.algorithm = algorithm}).program);
  };
  for (const GemmAlgorithm& algorithm :
       {GemmAlgorithm{}, {.pipeline = Pipeline::ping_pong, .tile_m = 128, .tile_k = 64, .gather = Gather::patch}}) {
    EXPECT_EQ(kernels("n=32 input=56x56", algorithm), kernels("n=3 input=211x37", algorithm));
  }
}

TEST(GemmPlanning, ARefusalNamesItsRule) {
  const GemmAlgorithm algorithm{.pipeline = Pipeline::ping_pong};
  for (const auto& [line, rule] :
       {std::pair{"einsum a=mk b=nk out=mn extents=m:64,n:64,k:64 dtype=f32", "no true f32"},
        {"einsum a=mk b=nk out=mn extents=m:64,n:64,k:65 dtype=bf16", "aligned to 16 bytes"},
        {"einsum a=km b=nk out=mn extents=m:64,n:64,k:64 dtype=tf32", "contiguous along k"}}) {
    EXPECT_THAT([&] { choose(parse_problem(line), hopper, {.algorithm = algorithm}); },
                ThrowsMessage<InvalidArgument>(HasSubstr(rule)));
  }
}

}  // namespace
}  // namespace convolt::test
