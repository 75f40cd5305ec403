// The host's side of the HIP device, against a stand-in for ROCm's runtime and with the real hipRTC.
#include <gmock/gmock.h>

#include "convolt/error.hpp"
#include "runtime/small_kernel.hpp"
#include "stand_in.hpp"

namespace convolt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const Device first{DeviceKind::hip, 0};
const Device second{DeviceKind::hip, 1};
const SmallKernel kernel{.body = "store(out + t, load<float>(in + t));", .threads = 128, .blocks = 7};

TEST(Hip, ListsTheDevicesThatItCanServe) {
  EXPECT_THAT(devices(), testing::IsSupersetOf({first, second}));
  EXPECT_THAT(devices(), testing::Not(testing::Contains(Device{DeviceKind::hip, 2})));
  EXPECT_THAT([] { backend({DeviceKind::hip, 2}); }, ThrowsMessage<DeviceError>(HasSubstr("gfx906")));
  EXPECT_THAT([] { backend({DeviceKind::hip, 3}); }, ThrowsMessage<DeviceError>(HasSubstr("has 3")));
}

TEST(Hip, DescribesTheChip) {
  const Chip& chip = backend(first).chip();
  EXPECT_EQ(chip.name, "stand-in 0");
  EXPECT_EQ(chip.target, gfx942);
  EXPECT_EQ(chip.multiprocessors, 228);
  EXPECT_EQ(chip.clocks_per_microsecond, 1900);
  EXPECT_EQ(target_of(second), gfx1100);
}

TEST(Hip, MovesMemoryAndFreesIt) {
  {
    EXPECT_THROW(Buffer(second, std::size_t{1} << 40), OutOfMemory);
    Buffer buffer(second, 4);
    buffer.fill('a');
    buffer.upload("bc", 2, 1);
    char text[5]{};
    buffer.download(text, 4);
    EXPECT_STREQ(text, "abca");
  }
  EXPECT_EQ(stand_in::state().live_handles, 0);
}

class HipKernels : public testing::Test {
  void SetUp() override {
    if (const std::string reason = missing_compiler(gfx942); !reason.empty()) GTEST_SKIP() << reason;
  }
};

TEST_F(HipKernels, LaunchOnTheirOwnDeviceAndTheCallersStream) {
  const float in = 0;
  const float out = 0;
  const void* addresses[] = {&in, &out};
  void* stream = nullptr;  // a stream of the stand-in is one pointer, null unless it is capturing
  backend(second).load(kernel.program())->run({addresses}, {&stream});

  const stand_in::Launch launch = stand_in::state().launches.back();
  EXPECT_EQ(launch.kernel, "convolt_small");
  EXPECT_EQ(std::tuple(launch.device, launch.blocks, launch.threads, launch.shared_bytes), std::tuple(1, 7, 128, 4096));
  EXPECT_EQ(launch.stream, &stream);
  EXPECT_THAT(std::span(launch.argument_words).last(2), testing::ElementsAreArray(addresses));
  int current = -1;
  hipGetDevice(&current);
  EXPECT_EQ(current, 0);
}

TEST_F(HipKernels, LoadOnceOnEachDevice) {
  for (const Device& device : {first, second, first, second}) backend(device).load(kernel.program());
  EXPECT_EQ(stand_in::state().modules, 2);
}

TEST_F(HipKernels, AreTimedByReplayAndLeaveNothingBehind) {
  const auto program = backend(first).load(kernel.program());
  const void* addresses[2]{};
  const auto enqueue = [&](Stream stream) { program->run({addresses}, stream); };
  EXPECT_THAT(backend(first).time(enqueue, 3), testing::Pointwise(testing::DoubleNear(1e-3), {10, 10, 10}));

  int calls = 0;
  const auto fail_in_capture = [&](Stream) {
    if (++calls == 3) throw InvalidArgument("the caller's own");
  };
  EXPECT_THROW(backend(first).time(fail_in_capture, 3), InvalidArgument);
  EXPECT_EQ(stand_in::state().live_handles, 0);
}

}  // namespace
}  // namespace convolt
