// The simulator catches the mistakes that a GPU would let pass, or would punish only now and then.
#include <gmock/gmock.h>

#include <cmath>

#include "convolt/error.hpp"
#include "small_kernel.hpp"

namespace convolt {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::IsNan;

const Device simulator{.kind = DeviceKind::sim, .simulated = sm_90};
const TensorMapSpec one_row{
    .rank = 5, .sizes = {64, 1, 1, 1, 1}, .strides = {0, 256, 256, 256, 256}, .box = {32, 1, 1, 1, 1}};

std::string fault_of(const SmallKernel& kernel) {
  try {
    kernel.run(simulator, counting(64), 64);
  } catch (const Error& error) {
    return error.what();
  }
  return "no fault";
}

std::string with_barrier(const std::string& rest) {
  return "void* barrier = shared + 512; if (t == 0) barrier_init(barrier, 1); sync_block();" + rest;
}

TEST(Simulator, ReportsAccessesOutOfBoundsOrMisaligned) {
  EXPECT_THAT(fault_of({"store(out + t + 33, 1.0F);"}), HasSubstr("thread 31: out of bounds: 4 bytes at offset 256"));
  EXPECT_THAT(fault_of({"load<float>(in - 1);"}), HasSubstr("offset -4"));
  EXPECT_THAT(fault_of({"store(shared + 1024, 1.0F);"}), HasSubstr("offset 4096 of shared memory"));
  EXPECT_THAT(fault_of({"load<Vector<float, 4>>(in + 2);"}), HasSubstr("misaligned"));
  EXPECT_THAT(fault_of({"ldmatrix<4, false>(shared + 2 * t);"}), HasSubstr("misaligned"));
}

TEST(Simulator, TakesMemoryThatItDidNotAllocate) {
  const std::vector<float> in = counting(32);
  std::vector<float> out(32);
  const void* addresses[] = {in.data(), out.data()};
  backend(simulator).load(SmallKernel{"store(out + t, load<float>(in + t));"}.program())->run({addresses}, {});
  EXPECT_EQ(out, in);
}

TEST(Simulator, SharedMemoryBeginsPoisonedInEveryBlock) {
  const SmallKernel kernel{
      .body = "store(out + 32 * block_index() + t, load<float>(shared + t)); store(shared + t, 1.0F);", .blocks = 2};
  EXPECT_THAT(kernel.run(simulator, {}, 64), Each(IsNan()));
}

TEST(Simulator, ACopyLandsOnlyAtTheWaitForItsGroup) {
  const SmallKernel kernel{.body = R"(
    for (int group = 0; group < 2; ++group) {
      store(shared + group, 7.0F);
      copy_async<4>(shared + group, in + 5, true);
      commit_copies();
    }
    wait_copies<1>();
    store(out, load<Vector<float, 2>>(shared));)",
                           .threads = 1};
  EXPECT_THAT(kernel.run(simulator, counting(8), 2), testing::ElementsAre(5, IsNan()));
}

TEST(Simulator, ATmaLoadLandsOnlyAtItsBarrier) {
  const SmallKernel kernel{.body = with_barrier(R"(
    barrier_arrive_expecting(barrier, 128);
    tma_load(shared, in_map, {4, 0, 0, 0, 0}, barrier);
    store(out, load<float>(shared));
    barrier_wait(barrier, 0);
    store(out + 1, load<float>(shared));)"),
                           .threads = 1,
                           .in_map = one_row};
  EXPECT_THAT(kernel.run(simulator, counting(64), 2), testing::ElementsAre(IsNan(), 4));
}

TEST(Simulator, AMissingBarrierShowsWhicheverWaveWrites) {
  for (const std::string writer : {"0", "32"}) {
    const SmallKernel kernel{.body = "if (t == " + writer + ") store(shared, 1.0F); sync_wave();" +
                                     "store(out + 64 * block_index() + t, load<float>(shared));",
                             .threads = 64,
                             .blocks = 8};
    EXPECT_THAT(kernel.run(simulator, {}, 512), Contains(IsNan())) << writer;
  }
}

TEST(Simulator, ReportsThreadsThatCannotGoOn) {
  EXPECT_THAT(fault_of({"if (t < 16) sync_wave(); else sync_block();"}), HasSubstr("deadlock"));
  EXPECT_THAT(fault_of({"if (t < 16) sync_wave(); else wave_any(true);"}), HasSubstr("while others wait in"));
  EXPECT_THAT(fault_of({"if (t > 0) ldmatrix<4, false>(shared);"}), HasSubstr("needs a lane that is gone"));
  EXPECT_THAT(fault_of({with_barrier("if (t == 0) barrier_arrive_expecting(barrier, 16); barrier_wait(barrier, 0);")}),
              HasSubstr("barrier_wait, for bytes"));
}

TEST(Simulator, RefusesWhatTheCopyEngineWould) {
  EXPECT_THAT(
      fault_of({.body = with_barrier("tma_load(shared, in_map, {1, 0, 0, 0, 0}, barrier);"), .in_map = one_row}),
      HasSubstr("not a multiple of 16 bytes"));
  TensorMapSpec odd_stride = one_row;
  odd_stride.strides[1] = 264;
  EXPECT_THAT(fault_of({.in_map = odd_stride}), HasSubstr("stride is 264, but must be a multiple of 16"));
}

TEST(Simulator, CountsBankConflictsAndSectorsOnRequest) {
  setenv("CONVOLT_SIM_PROFILE", "1", 1);
  testing::internal::CaptureStderr();
  SmallKernel{"store(shared + 8 * t, load<float>(in + 2 * t)); ldmatrix<4, false>(shared + 4 * t);"}.run(
      simulator, counting(64), 0);
  const std::string report = testing::internal::GetCapturedStderr();
  unsetenv("CONVOLT_SIM_PROFILE");
  EXPECT_THAT(report, HasSubstr("shared stores: 1 requests, 8 passes (1 if"));
  EXPECT_THAT(report, HasSubstr("ldmatrix: 1 requests, 4 passes (4 if"));
  EXPECT_THAT(report, HasSubstr("global loads: 1 requests, 8 sectors (4 if"));
}

TEST(Simulator, ShowsTheCompilersMessage) {
  EXPECT_THAT(fault_of({"no_such_function();"}), HasSubstr("no_such_function"));
}

}  // namespace
}  // namespace convolt
