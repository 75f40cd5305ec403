// The checker accepts an independent convolution, and catches each kind of fault that is put into it.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "check/elements.hpp"
#include "check/inputs.hpp"
#include "check/rig.hpp"
#include "convolt/text.hpp"
#include "problem/conv.hpp"

namespace convolt {
namespace {

using testing::HasSubstr;

float* floats(const Bindings& bindings, int operand) { return static_cast<float*>(bindings[{operand}]); }

/// Scatters every product to its output, where the reference gathers each output's.
void convolve(const ConvProblem& problem, const Bindings& bindings, DataType factors = DataType::f32) {
  const std::size_t rank = problem.x.sizes.size();
  const ConvGeometry geometry = expand(problem.geometry, rank - 2);
  const std::array views{problem.x, problem.w, problem.y};
  const int written = written_operand(problem.pass);
  const int coarse = geometry.transposed ? 0 : 2;
  const int fine = 2 - coarse;
  std::vector<double> sums(views[written].span());
  const View filter = packed(problem.w.sizes);
  const std::int64_t each = filter.strides[0];
  const MemoryOrder positions(views[coarse]);
  const MemoryOrder taps(filter);
  for (std::int64_t product = 0; product < views[coarse].count() * each; ++product) {
    std::array<Dims, 3> at;
    at[coarse] = at[fine] = positions.coordinates(product / each);
    at[1] = taps.coordinates(at[coarse][1] * each + product % each);
    at[fine][1] = at[1][0] / (filter.sizes[0] / geometry.groups) * filter.sizes[1] + at[1][1];
    bool inside = true;
    for (std::size_t axis = 2; axis < rank; ++axis) {
      at[fine][axis] = at[coarse][axis] * geometry.stride[axis - 2] + at[1][axis] * geometry.dilation[axis - 2] -
                       geometry.pad[axis - 2];
      inside &= at[fine][axis] >= 0 && at[fine][axis] < views[fine].sizes[axis];
    }
    if (!inside) continue;
    const auto value = [&](int operand) {
      return round_to(factors, floats(bindings, operand)[reference::offset_of(views[operand], at[operand])]);
    };
    sums[reference::offset_of(views[written], at[written])] += value((written + 1) % 3) * value((written + 2) % 3);
  }
  const MemoryOrder outputs(views[written]);
  for (std::int64_t index = 0; index < views[written].count(); ++index) {
    const std::int64_t offset = reference::offset_of(views[written], outputs.coordinates(index));
    floats(bindings, written)[offset] = static_cast<float>(sums[offset]);
  }
}

using Kernel = std::function<void(const ConvProblem&, const Bindings&)>;

Verdict verdict_of(const Problem& problem, const Kernel& kernel, const CheckOptions& options = {}) {
  Rig rig({});
  rig.load(problem, options);
  return rig.check({[&](const Bindings& bindings, Stream) { kernel(std::get<ConvProblem>(problem), bindings); }, 64});
}

/// The fault that is found when `damage` follows a right result.
std::string fault_of(std::string_view line, const std::function<void(float* y, const Bindings&)>& damage,
                     const CheckOptions& options = {}) {
  const Kernel kernel = [&](const ConvProblem& problem, const Bindings& bindings) {
    convolve(problem, bindings);
    damage(floats(bindings, 2), bindings);
  };
  return verdict_of(parse_problem(line), kernel, options).fault;
}

constexpr std::string_view small = "conv n=1 c=2 k=3 input=6 filter=3 pass=fwd layout=nchw";

TEST(Check, AcceptsAnIndependentConvolution) {
  for (const char* line :
       {"conv n=2 c=4 k=6 groups=2 input=7x6 filter=3x2 stride=2x1 pad=1x2 pad_end=0x3 dilation=1x2",
        "conv n=1 c=2 k=2 input=4x5x9 filter=2x1x3 stride=1x3x4 pad=1 dilation=2 layout=nchw",
        "conv n=2 c=3 k=2 input=8 filter=3 x_strides=60x1x7 y_strides=40x2x5",
        "conv_transpose n=2 c=4 k=6 groups=2 input=3x4 filter=4x3 stride=3x2 pad=2x1 output_pad=1"}) {
    for (const ListedProblem& listed : parse_line(line)) {
      for (const CheckOptions& options : {CheckOptions{}, {.data = Data::integer}, {.non_finite = 0}}) {
        const Verdict verdict =
            verdict_of(listed.problem, [](auto& problem, auto& at) { convolve(problem, at); }, options);
        EXPECT_EQ(verdict.fault, "") << to_string(listed.problem);
        EXPECT_EQ(verdict.compared, written_view(std::get<ConvProblem>(listed.problem)).count());
      }
    }
  }
}

TEST(Check, NamesAWrongOutput) {
  EXPECT_THAT(fault_of(small, [](float* y, auto&) { y[6] += 0.001F; }), HasSubstr("y[0,1,2] is"));
}

TEST(Check, ComparesEveryBitOfIntegerData) {
  const auto nudge = [](float* y, auto&) { y[3] = std::nextafter(y[3], 100.0F); };
  EXPECT_EQ(fault_of(small, nudge), "");
  EXPECT_THAT(fault_of(small, nudge, {.data = Data::integer}), HasSubstr("1 of 12 are wrong"));
}

TEST(Check, CatchesFactorsOfTenBitsUnlessTf32WasAskedFor) {
  const Kernel coarse = [](auto& problem, auto& at) { convolve(problem, at, DataType::f16); };
  const std::string line = "conv n=1 c=512 k=4 input=4x4 filter=3x3 pass=fwd";
  EXPECT_FALSE(verdict_of(parse_problem(line), coarse).ok());
  EXPECT_EQ(verdict_of(parse_problem(line + " dtype=tf32"), coarse).fault, "");
}

TEST(Check, CatchesAnOutputThatIsNotWritten) {
  EXPECT_THAT(verdict_of(parse_problem(small), [](auto&, auto&) {}).fault, HasSubstr("was not written"));
}

TEST(Check, CatchesWritesOutsideTheOutput) {
  EXPECT_THAT(fault_of(small, [](float* y, auto&) { y[-1] = 0; }), HasSubstr("y was written before its start"));
  EXPECT_THAT(fault_of(small, [](float* y, auto&) { y[12] = 0; }), HasSubstr("y was written past its end"));
  EXPECT_THAT(fault_of(small, [](float*, auto& at) { floats(at, Address::workspace)[16] = 0; }),
              HasSubstr("workspace was written past its end"));
  EXPECT_THAT(fault_of(std::string(small) + " y_strides=15x5x1", [](float* y, auto&) { y[4] = 0; }),
              HasSubstr("in a gap"));
}

TEST(Check, CatchesReadsOfGapsAndOfStaleWorkspaceEvenTimesZero) {
  EXPECT_NE(
      fault_of(std::string(small) + " x_strides=14x7x1", [](float* y, auto& at) { y[0] += 0 * floats(at, 0)[6]; }), "");
  EXPECT_NE(fault_of(small, [](float* y, auto& at) { y[0] += 0 * floats(at, Address::workspace)[0]; }), "");
}

TEST(Check, CatchesANanThatIsLostOrSpread) {
  constexpr std::string_view line = "conv n=1 c=1 k=1 input=40 filter=3 pass=fwd";
  const auto lose = [](float* y, auto&) {
    std::replace_if(y, y + 38, [](float value) { return value != value; }, 0.0F);
  };
  const auto spread = [](float* y, auto& at) { y[0] += 0 * std::accumulate(floats(at, 0), floats(at, 0) + 40, 0.0F); };
  EXPECT_NE(fault_of(line, lose, {.non_finite = 0}), "");
  EXPECT_NE(fault_of(line, spread, {.non_finite = 0}), "");
}

TEST(Check, SamplesTheCornersOfALargeOutput) {
  constexpr std::string_view line = "conv n=2 c=1 k=1 input=25000 filter=1 pass=fwd";
  EXPECT_EQ(fault_of(line, [](float*, auto&) {}, {.effort = 0}), "");
  for (const int corner : {0, 24999, 25000, 49999}) {
    EXPECT_NE(fault_of(line, [&](float* y, auto&) { y[corner] += 1; }, {.effort = 0}), "") << corner;
  }
}

TEST(Check, ReadsLittleOfATensorPastFourBillionElementsButReachesItsEnd) {
  const Expectation expectation(parse_problem("conv n=1 c=8 k=8 input=30000x30000 filter=1 pass=fwd"), {.effort = 1e5});
  std::int64_t read = 0;
  std::int64_t end = 0;
  expectation.judge([&](int, std::int64_t offset, std::span<std::byte> bytes) {
    read += std::ssize(bytes);
    end = offset + std::ssize(bytes);
  });
  EXPECT_LT(read, 1 << 20);
  EXPECT_EQ(end, std::int64_t{4} * 8 * 30000 * 30000);
}

TEST(Reference, AppliesTheEpilogueInOrder) {
  const Problem problem = parse_problem(
      "conv n=1 c=1 k=1 input=2 filter=2 pass=fwd alpha=2 terms=bias:f32:3,scale,residual activation=leaky_relu:0.5");
  const reference::Inputs inputs{{{1, 2}}, {{3, 4}}, {{0}}, {{5}}, {{-2}}, {{6}}};
  EXPECT_EQ(reference::define(std::get<ConvProblem>(problem), inputs, true)->evaluate(2, {0, 0, 0}).value,
            ((2 * 11 + 3 * 5) * -2 + 6) * 0.5);
}

TEST(Reference, ContractsRepeatedAndSummedIndices) {
  const Problem problem = parse_problem("einsum a=iik b=jk out=j extents=i:2,j:2,k:1");
  const reference::Inputs inputs{{{1, 2, 3, 4}}, {{10, 100}}, {{0}}};
  EXPECT_EQ(reference::define(std::get<ContractionProblem>(problem), inputs, true)->evaluate(2, {1}).value, 500);
}

}  // namespace
}  // namespace convolt
