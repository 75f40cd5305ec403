// Compiling for a GPU that is not there.
#include "runtime/compiler.hpp"

#include <gmock/gmock.h>

#include "convolt/error.hpp"
#include "small_kernel.hpp"

namespace convolt {
namespace {

class Compiling : public testing::TestWithParam<Target> {
  void SetUp() override {
    if (const std::string reason = missing_compiler(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
  }
};

INSTANTIATE_TEST_SUITE_P(, Compiling, testing::Values(sm_90, gfx942),
                         [](const auto& test) { return to_string(test.param); });

TEST_P(Compiling, ReportsRegistersAndScratch) {
  const Kernel lean = SmallKernel{"store(out + t, load<float>(in + t));"}.kernel();
  const Kernel indexed = SmallKernel{R"(
    auto values = load<Vector<float, 256>>(in + 256 * t);
    values[static_cast<int>(values[0])] = 1;
    store(out + t, values[static_cast<int>(values[1])]);)"}
                             .kernel();
  const std::vector<Binary> binaries = compile(std::vector{lean, indexed, lean}, GetParam());
  EXPECT_THAT(binaries[0].code, testing::StartsWith("\177ELF"));
  EXPECT_THAT(binaries[0].registers, testing::AllOf(testing::Gt(0), testing::Lt(32)));
  EXPECT_EQ(binaries[0].scratch_bytes, 0);
  EXPECT_GE(binaries[1].scratch_bytes, 1024);
  EXPECT_EQ(binaries[2].code, binaries[0].code);
}

TEST_P(Compiling, ShowsItsLogWhenAKernelIsWrong) {
  EXPECT_THAT([] { compile(std::vector{SmallKernel{"no_such_function();"}.kernel()}, GetParam()); },
              testing::ThrowsMessage<DeviceError>(testing::HasSubstr("no_such_function")));
}

TEST(Compiler, RefusesATargetThatWouldCrashHipRtc) {
  if (const std::string reason = missing_compiler(gfx942); !reason.empty()) GTEST_SKIP() << reason;
  EXPECT_THAT([] { compile(std::vector{SmallKernel{}.kernel()}, parse_target("gfx11ff")); },
              testing::ThrowsMessage<DeviceError>(testing::HasSubstr("does not know gfx11ff")));
}

}  // namespace
}  // namespace convolt
