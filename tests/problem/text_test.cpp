// Lines and files of problems, and the validation behind them.
#include "convolt/text.hpp"

#include <gmock/gmock.h>

#include "convolt/error.hpp"
#include "problem/checks.hpp"
#include "support/layers.hpp"

namespace convolt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Text, PrintsTheNormalForm) {
  for (const auto& [line, normal] : std::initializer_list<std::pair<const char*, const char*>>{
           {"conv k=8 c=4 n=2 filter=3 input=9x7 stride=2x2 pad=1 pad_end=1 dilation=1 groups=1 pass=wrw name=a # b",
            "conv n=2 c=4 k=8 input=9x7 filter=3x3 stride=2 pad=1 pass=wrw dtype=f32 layout=nhwc"},
           {"\tCONV_Transpose N=1 c=2 k=2 input=4×5 filter=3,2 stride=2X3 output_pad=1 Pass=FWD dtype=BF16 "
            "layout=NCHW\r",
            "conv_transpose n=1 c=2 k=2 input=4x5 filter=3x2 stride=2x3 output_pad=1 pass=fwd dtype=bf16 layout=nchw"},
           {"einsum a=iK b=K out=- extents=K:3,i:2", "einsum a=iK b=K out=- extents=i:2,K:3 dtype=f32"}}) {
    EXPECT_EQ(to_string(parse_problem(line)), normal);
  }
}

TEST(Text, ALineWithoutAPassGivesAllAndTakesTheDefaults) {
  const auto listed = parse_line("conv n=2 c=3 k=4 input=5 filter=2 name=Layer.1", {DataType::f16, Layout::nchw});
  ASSERT_EQ(listed.size(), 3);
  EXPECT_EQ(listed[2].name, "Layer.1");
  const auto& conv = std::get<ConvProblem>(listed[2].problem);
  EXPECT_EQ(conv.pass, Pass::backward_weights);
  EXPECT_EQ(conv.dtype, DataType::f16);
  EXPECT_EQ(conv.y, (View{{2, 4, 4}, {16, 4, 1}}));
}

TEST(Text, AnyProblemReadsBackWithTheSameElementsAndEpilogue) {
  test::Random random(1);
  for (int index = 0; index < 300; ++index) {
    test::Layer layer = test::random_layer(random, index);
    layer.views = random.one_in(2);
    layer.epilogue = test::random_epilogue(random);
    const ConvProblem problem = test::random_problem(random, layer, 1e6);
    const std::string line = to_string(problem);
    const auto again = std::get<ConvProblem>(parse_problem(line));
    EXPECT_EQ(again.geometry, problem.geometry) << line;
    EXPECT_EQ(again.epilogue, problem.epilogue) << line;
    const auto before = operands(problem);
    for (std::size_t which = 0; const Operand& after : operands(again)) {
      View view = before[which++].view;
      for (std::size_t axis = 0; axis < view.sizes.size(); ++axis) {
        if (view.sizes[axis] == 1) view.strides[axis] = after.view.strides[axis];
      }
      EXPECT_EQ(after.view, view) << line;
    }
  }
}

TEST(Text, BadInputNamesTheValueAndTheRule) {
  const std::string conv = "conv n=1 c=4 k=4 input=8x8 filter=3 ";
  for (const auto& [line, message] : std::initializer_list<std::pair<std::string, const char*>>{
           {conv + "groups=3", "groups: is 3, but must divide c=4 and k=4"},
           {conv + "groups=0", "groups: is 0, but must be from 1"},
           {conv + "stride=0", "stride: is 0, but must be from 1"},
           {conv + "stride=1x-2", "stride: is 1x-2"},
           {conv + "pad=1x1x1", "pad: is 1x1x1, but needs one value, or one for each of the 2"},
           {conv + "dilation=4", "filter: covers 9 positions on spatial axis 0, but must fit the padded input's 8"},
           {conv + "output_pad=1", "only a transposed convolution"},
           {conv + "strid=2", "strid: is an unknown key"},
           {conv + "n=2", "n: is given twice"},
           {conv + "pad = 1", "`pad`: must be key=value"},
           {conv + "pad=1.5", "pad: is `1.5`, but must be a whole number"},
           {conv + "dtype=f64", "dtype: is `f64`, but must be one of f32, tf32, f16, bf16"},
           {conv + "x_strides=-1x1x1x-4", "none may be negative"},
           {conv + "x_strides=1x1x1x9223372036854775807", "at most 2^48"},
           {conv + "y_strides=1x1x4x4", "must not overlap itself"},
           {conv + "x_align=2", "x: is aligned to 2 bytes"},
           {conv + "activation=clamp:6:0", "lower limit must not pass the upper"},
           {conv + "name=" + std::string(5000, 'a'), "longer than the limit, 4096"},
           {"conv n=1 c=4 k=4 input=8x8", "filter: is missing"},
           {"conv n=1 c=4 k=4 input=2x2x2x2 filter=1", "may have 1 to 3 axes"},
           {"conv n=1 c=4 k=4 input=16,000 filter=1", "plain digits"},
           {"conv n=99999999999999999999 c=4 k=4 input=8 filter=1", "overflows 64 bits"},
           {"conv n=4294967296 c=4294967296 k=1 input=8 filter=1", "at most 2^48 elements"},
           {"conv_transpose n=1 c=1 k=1 input=4 filter=3 stride=2 output_pad=2", "must be less than the stride"},
           {"conv_transpose n=1 c=1 k=1 input=1 filter=3 pad=2", "pad: trims 4 positions"},
           {"einsum a=ik b=kj out=ij extents=i:2,k:3", "`extents` must give each of its indices"},
           {"pool n=1", "operation: is `pool`"}}) {
    EXPECT_THAT([&line = line] { parse_line(line); }, ThrowsMessage<InvalidArgument>(HasSubstr(message))) << line;
  }
}

TEST(Text, AFileReadsTheSameHoweverItWasSaved) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    const std::string line = "conv\tn=1\u00a0c=1 k=1 input=4 filter=1 pass=fwd";
    const auto list = read_problems("\xef\xbb\xbf" + line + " # one" + end + end + "# two" + end + line, "file");
    ASSERT_EQ(list.problems.size(), 2);
    EXPECT_EQ(list.problems[1].line, 4);
    EXPECT_EQ(list.problems[0].problem, list.problems[1].problem);
  }
}

TEST(Text, AnErrorInAFileGivesItsLine) {
  EXPECT_THAT([] { read_problems("# layers\n\ncnov n=1\n", "net.txt"); },
              ThrowsMessage<InvalidArgument>(HasSubstr("net.txt:3: operation: is `cnov`")));
  EXPECT_THAT([] { read_problems({"\xff\xfe#\0 \0", 6}, "net.txt"); },
              ThrowsMessage<InvalidArgument>(HasSubstr("UTF-16")));
}

TEST(Validation, RefusesExactlyTheOutputsThatOverlapThemselves) {
  test::Random random(2);
  for (int index = 0; index < 2000; ++index) {
    View view;
    std::multiset<std::int64_t> offsets{0};
    for (int axis = 0; axis < 3; ++axis) {
      view.sizes.push_back(random.between(1, 4));
      view.strides.push_back(random.between(0, 12));
      for (const std::int64_t offset : std::multiset(offsets)) {
        for (int step = 1; step < view.sizes[axis]; ++step) offsets.insert(offset + step * view.strides[axis]);
      }
    }
    if (std::ranges::adjacent_find(offsets) == offsets.end()) {
      EXPECT_NO_THROW(check_distinct("y", view));
    } else {
      EXPECT_THROW(check_distinct("y", view), InvalidArgument);
    }
  }
}

TEST(Validation, RefusesTensorsThatDoNotFitTogether) {
  ConvProblem problem{.x = packed({1, 4, 8}), .w = packed({2, 4, 3}), .y = packed({1, 2, 7})};
  EXPECT_THAT([&] { validate(problem); },
              ThrowsMessage<InvalidArgument>(HasSubstr("y: is 1x2x7, but x, w and the geometry give 1x2x6")));
  problem.w = packed({2, 3, 2});
  EXPECT_THAT([&] { validate(problem); },
              ThrowsMessage<InvalidArgument>(HasSubstr("w: is 2x3x2, but axis 1 must be 4")));
}

TEST(Work, CountsOnlyTheInputThatAStrideReads) {
  const Work least = work(parse_problem("conv n=1 c=2 k=3 input=8 filter=1 stride=2 pass=fwd"));
  EXPECT_EQ(least.flops, 2 * 4 * 2 * 3);
  EXPECT_EQ(least.bytes, 4 * (2 * 4 + 2 * 3 + 3 * 4));
}

}  // namespace
}  // namespace convolt
