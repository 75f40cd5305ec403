// The ways of the window families that random layers seldom take.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "convolt/text.hpp"
#include "runtime/backend.hpp"
#include "select/fields.hpp"
#include "support/conformance.hpp"

namespace convolt::test {
namespace {

class Window : public testing::TestWithParam<std::string> {
 protected:
  /// Checks, for each pass of the line, the best candidate that has these fields.
  void expect_right(const std::string& line, std::string_view fields, const CheckOptions& check = {}) const {
    Trials trials(parse_device(GetParam()), 100);
    for (const ListedProblem& listed : parse_line(line)) {
      const std::vector<Algorithm> candidates = trials.candidates(listed.problem);
      const auto found = std::ranges::find_if(candidates, [&](const Algorithm& algorithm) {
        return algorithm.index() == parse_algorithm(fields).index() && with_fields(algorithm, fields) == algorithm;
      });
      ASSERT_NE(found, candidates.end()) << to_string(listed.problem) << " has no " << fields;
      trials.add(listed.problem, {*found}, check);
    }
    trials.expect_right();
  }
};

TEST_P(Window, GroupsNeedNotFillTheLastMerge) {
  expect_right("conv n=2 c=20 k=20 groups=5 input=9x11 filter=3 pad=1 dtype=bf16", "patch merged_groups=2");
  expect_right("conv n=2 c=13 k=26 groups=13 input=9x11 filter=3 stride=2 pad=1 dtype=f16 pass=fwd", "patch");
}

TEST_P(Window, ABiasGradientNeedsNoPassOfItsOwn) {
  const std::string both = " filter=3 pad=1 dtype=bf16 pass=wrw dbias=1";
  const std::string depthwise = "conv n=3 c=20 k=20 groups=20 input=9x23" + both;
  expect_right("conv n=3 c=15 k=15 groups=5 input=9x11" + both, "patch", {.data = Data::integer});
  expect_right(depthwise, "depthwise", {.data = Data::integer});
  expect_right(depthwise + " layout=nchw", "banded", {.non_finite = 0});
  const Chip& chip = backend(parse_device(GetParam())).chip();
  const Problem plain = parse_problem(depthwise.substr(0, depthwise.rfind(' ')));
  const Choice alone = choose(plain, chip);
  EXPECT_EQ(choose(parse_problem(depthwise), chip, {.algorithm = alone.candidate.algorithm}).program.steps.size(),
            alone.program.steps.size());
}

TEST_P(Window, FewChannelsAreFoldedAndTheirPhasesPacked) {
  const std::string stem = "conv n=2 c=3 k=16 input=18x22 filter=7 stride=2 pad=3 dtype=bf16 ";
  expect_right(stem + "pass=fwd,wrw", "patch folded=true");
  expect_right(stem + "pass=bwd", "patch packed_phases=true");
}

TEST_P(Window, ChannelsFirstTilesNeedNoTransposing) {
  expect_right("conv n=3 c=12 k=12 groups=12 input=13x14 filter=5 stride=2 pad=2 layout=nchw", "depthwise planar=true");
  expect_right("conv n=2 c=16 k=16 groups=2 input=8x16 filter=3 pad=1 dtype=tf32 layout=nchw pass=wrw", "patch");
}

TEST_P(Window, PlanarArithmeticServesAChannelsLastPartner) {
  const std::string layer = "conv n=2 c=8 k=8 groups=8 input=9x23 filter=3 pad=1 ";
  expect_right(layer + "pass=bwd y_strides=1656,207,23,1", "depthwise planar=true");
  expect_right(layer + "pass=fwd,wrw x_strides=1656,207,23,1", "depthwise planar=true");
}

TEST_P(Window, PixelsThatEndInsideAVectorLeaveTheirNeighboursAlone) {
  expect_right("conv n=1 c=6 k=6 groups=6 input=3x3 filter=3 pass=fwd", "depthwise");
  const std::string sliced = "conv n=2 c=6 k=6 input=8x8 filter=3 pad=1 pass=fwd y_strides=512,1,64,8 ";
  expect_right(sliced + "groups=6", "depthwise");
  expect_right(sliced + "dtype=bf16", "patch");
}

TEST_P(Window, AnInfinityAtARaggedEdgeStaysInItsOwnTaps) {
  for (const char* family : {"depthwise", "banded", "patch"}) {
    expect_right("conv n=1 c=8 k=8 groups=8 input=5x5 filter=3 dtype=bf16 pass=wrw", family, {.non_finite = 0});
  }
}

std::vector<std::string> nvidia_devices() {
  std::vector<std::string> names = test_devices();
  std::erase_if(names, [](const std::string& name) { return name != "sim:sm_90" && !name.starts_with("cuda"); });
  return names;
}

INSTANTIATE_TEST_SUITE_P(On, Window, testing::ValuesIn(nvidia_devices()),
                         [](const auto& info) { return std::to_string(info.index); });

TEST(WindowKernels, OneServesEveryBatchAndImage) {
  const Chip chip = typical_chip(sm_90);
  for (const char* family : {"depthwise", "banded rows=8 columns=32", "patch merged_groups=8 segments=4"}) {
    std::set<std::string> kernels;
    for (const char* size : {"n=1 input=40x40", "n=7 input=41x333", "n=256 input=1000x64"}) {
      const Problem problem =
          parse_problem(std::string("conv c=64 k=64 groups=64 filter=3 pad=1 dtype=bf16 pass=fwd ") + size);
      kernels.insert(kernels_of(choose(problem, chip, {.algorithm = parse_algorithm(family)}).program).at(0).type);
    }
    EXPECT_EQ(kernels.size(), 1) << family;
  }
}

}  // namespace
}  // namespace convolt::test
