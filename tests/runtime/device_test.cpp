// Devices by name, their memory, and programs run from many threads.
#include <gmock/gmock.h>

#include <thread>

#include "convolt/error.hpp"
#include "small_kernel.hpp"

namespace convolt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// The real GPUs and a simulated one.
std::vector<Device> kernel_devices() {
  std::vector<Device> all = devices();
  all.back() = parse_device("sim:sm_90");
  return all;
}

TEST(Device, NamesReadBackAsTheyArePrinted) {
  for (const char* name : {"cpu", "cuda:0", "hip:3", "sim:sm_80", "sim:sm_120", "sim:gfx90a", "sim:gfx1201"}) {
    EXPECT_EQ(to_string(parse_device(name)), name);
  }
  EXPECT_EQ(parse_device("cuda"), parse_device("cuda:0"));
  EXPECT_EQ(parse_target("sm_90a"), sm_90);
  EXPECT_EQ(parse_target("gfx942"), gfx942);
}

TEST(Device, ABadNameIsQuotedInTheError) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cpu:1", "sim", "sim:cpu"}) {
    EXPECT_THAT([&] { parse_device(name); }, ThrowsMessage<InvalidArgument>(HasSubstr("'" + std::string(name) + "'")));
  }
  for (const char* name : {"sm_", "sm_a", "sm_75", "gfx", "gfx906", "hopper"}) {
    EXPECT_THAT([&] { parse_target(name); }, ThrowsMessage<InvalidArgument>(HasSubstr(name)));
  }
}

TEST(Device, OneThatIsMissingIsAnError) {
  for (const char* name : {"cuda:99", "hip:99"}) {
    EXPECT_THAT([&] { backend(parse_device(name)); }, ThrowsMessage<DeviceError>(HasSubstr(name)));
  }
}

TEST(Chip, ResidentBlocksFollowTheScarcestResource) {
  const Chip chip = typical_chip(sm_90);
  EXPECT_EQ(chip.resident_blocks(256, 0, 32), 8);
  EXPECT_EQ(chip.resident_blocks(256, 0, 128), 2);
  EXPECT_EQ(chip.resident_blocks(384, 0, 168), 1);
  EXPECT_EQ(chip.resident_blocks(384, 0, 169), 0);
  EXPECT_EQ(chip.resident_blocks(128, 113 * 1024, 32), 2);
  EXPECT_EQ(chip.resident_blocks(128, 114 * 1024, 32), 1);
  EXPECT_EQ(chip.resident_blocks(128, 228 * 1024, 32), 0);
}

TEST(Buffer, RefusesARangeBeyondItsEnd) {
  Buffer buffer(parse_device("sim:sm_90"), 8);
  char bytes[8]{};
  EXPECT_THROW(buffer.upload(bytes, 8, 1), InvalidArgument);
  EXPECT_THROW(buffer.download(bytes, 2, SIZE_MAX), InvalidArgument);
}

const SmallKernel doubling{"store(out + t, 2 * load<float>(in + t));"};

TEST(Backend, StillWorksAfterRunningOutOfMemory) {
  for (const Device& device : kernel_devices()) {
    EXPECT_THAT([&] { Buffer(device, std::size_t{1} << 60); },
                ThrowsMessage<OutOfMemory>(HasSubstr("1152921504606846976")));
    EXPECT_EQ(doubling.run(device, counting(32), 32).back(), 62);
  }
}

TEST(Backend, NewThreadsLoadAndRunTheSameKernelAtOnce) {
  for (const Device& device : kernel_devices()) {
    std::vector<std::jthread> threads;
    for (int index = 0; index < 16; ++index) {
      threads.emplace_back([&, index] {
        const SmallKernel tripling{"store(out + t, 3 * load<float>(in + t));"};
        EXPECT_EQ(tripling.run(device, std::vector<float>(32, index), 32), std::vector<float>(32, 3 * index));
      });
    }
  }
}

TEST(Backend, EachLaunchSeesTheResultOfTheOneBefore) {
  for (const Device& device : kernel_devices()) {
    const SmallKernel increment{.body = R"(
      allow_next_kernel();
      store(shared + 24000, 0.0F * t);
      store(out + 32 * block_index() + t, load<float>(out + 32 * block_index() + t) + 1);)",
                                .blocks = 2,
                                .shared_bytes = 96004};
    Program program = increment.program();
    if (target_of(device).shared_memory() < increment.shared_bytes) continue;
    if (target_of(device).has_tma()) std::get<Launch>(program.steps[0]).cluster = 2;
    program.steps.resize(100, program.steps[0]);
    Buffer sums(device, 64 * sizeof(float));
    sums.fill(0);
    const void* addresses[] = {nullptr, sums.data()};
    backend(device).load(program)->run({addresses}, {});
    std::vector<float> result(64);
    sums.download(result.data(), sums.size());
    EXPECT_THAT(result, testing::Each(100));
  }
}

TEST(Backend, TimesWorkThatLoadsItsKernelWhileBeingCaptured) {
  for (const Device& device : kernel_devices()) {
    Buffer out(device, 32 * sizeof(float));
    const void* addresses[] = {nullptr, out.data()};
    int calls = 0;
    const auto enqueue = [&](Stream stream) {
      // A GPU runs this twice before it captures it.
      const SmallKernel kernel{"store(out + t, " + std::to_string(std::min(++calls, 3)) + ".0F);"};
      backend(device).load(kernel.program())->run({addresses}, stream);
    };
    EXPECT_THAT(backend(device).time(enqueue, 5), testing::AllOf(testing::SizeIs(5), testing::Each(testing::Gt(0))));
    float last = 0;
    out.download(&last, sizeof last);
    EXPECT_EQ(last, std::min(calls, 3));
  }
}

}  // namespace
}  // namespace convolt
