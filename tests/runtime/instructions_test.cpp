// The instructions and atoms, on each simulated target and on any real GPU, which holds the models to the hardware.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "small_kernel.hpp"

namespace convolt {
namespace {

std::vector<Device> gpus() {
  std::vector<Device> all = devices();
  all.pop_back();
  for (const Target target : {sm_80, sm_90, gfx90a, gfx942, gfx1100, gfx1201})
    all.push_back({.kind = DeviceKind::sim, .simulated = target});
  return all;
}

class Instructions : public testing::TestWithParam<Device> {
 protected:
  static Target target() { return target_of(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, Instructions, testing::ValuesIn(gpus()), [](const auto& test) {
  return test.param.kind == DeviceKind::sim ? to_string(test.param.simulated) : fmt::format("gpu{}", test.param.index);
});

TEST_P(Instructions, AtomsMultiplyOperandsOfEitherMajor) {
  for (const DataType type : {DataType::f32, DataType::tf32, DataType::f16, DataType::bf16}) {
    const int depth = atom_shape(target(), type).k;
    std::vector<float> in(2 * 16 * 16);
    for (std::size_t index = 0; index < in.size(); ++index) in[index] = static_cast<float>(index * index % 23) - 11;
    const SmallKernel kernel{.body = fmt::format("constexpr auto type = DataType::{};", name_of(type)) + R"(
      using A = Atom<type>;
      static_for<2>([&](auto which) {
        constexpr Major major = decltype(which)::value == 0 ? Major::k : Major::mn;
        const auto place = [&](int operand) {
          return [=](int i, int j) {
            auto* tile = reinterpret_cast<Element<type>*>(shared_memory()) + operand * 256;
            return tile + (major == Major::k ? i * 16 + j : j * 16 + i);
          };
        };
        for (int at = t; at < 512; at += wave_size) {
          store(place(at / 256)(at / 16 % 16, at % 16), narrow<type>(load<float>(arguments.in + at)));
        }
        sync_block();
        A::C c{};
        A::multiply(c, A::load_a<major>(t, place(0)), A::load_b<major>(t, place(1)));
        for (int sum = 0; sum < A::sums; ++sum) {
          const int first = sum / A::run * A::run;
          store(arguments.out + decltype(which)::value * 256 + A::row(t, first) * 16 + A::column(t, first) + sum - first, c[sum]);
        }
        sync_block();
      });)",
                             .threads = target().wave_size()};
    std::vector<float> expected(2 * 16 * 16);
    for (std::size_t at = 0; at < expected.size(); ++at) {
      for (int k = 0; k < depth; ++k) expected[at] += in[at / 16 % 16 * 16 + k] * in[256 + at % 16 * 16 + k];
    }
    EXPECT_EQ(kernel.run(GetParam(), in, expected.size()), expected) << name_of(type);
  }
}

TEST_P(Instructions, ConversionsRoundToNearestEven) {
  const SmallKernel kernel{.body = R"(
    const float value = load<float>(in + t);
    store(out + t, widen<DataType::f16>(narrow<DataType::f16>(value)));
    store(out + 6 + t, widen<DataType::bf16>(narrow<DataType::bf16>(value)));)",
                           .threads = 6};
  const float infinity = INFINITY;
  const std::vector<float> expected{2048, 2052, -257, -259, infinity, 0x1p-24F,
                                    2048, 2048, -256, -260, 65536,    0x1p-24F};
  EXPECT_EQ(kernel.run(GetParam(), {2049, 2051, -257, -259, 65520, 0x1p-24F}, 12), expected);
}

TEST_P(Instructions, WavesShuffleAndVoteAfterOthersHaveExited) {
  const SmallKernel kernel{.body = R"(
    if (t >= 128) return;
    const float swapped = shuffle_xor(t, 17);
    store(out + t, swapped + 1000 * wave_any(t == 70) + 10000 * block_any(t == 3) + 100000 * block_any(false));)",
                           .threads = 192};
  const std::vector<float> out = kernel.run(GetParam(), {}, 128);
  const int lanes = target().wave_size();
  for (int t = 0; t < 128; ++t) EXPECT_EQ(out[t], (t ^ 17) + 1000 * (t / lanes == 70 / lanes) + 10000) << t;
}

TEST_P(Instructions, AsynchronousCopiesLandOrFillWithZeros) {
  const SmallKernel kernel{.body = R"(
    copy_async<16>(shared + 4 * t, in + 4 * t + 256 * block_index(), t % 2 == 0);
    commit_copies();
    wait_copies<0>();
    sync_block();
    store(out + 4 * t + 256 * block_index(), load<Vector<float, 4>>(shared + 4 * (63 - t)));)",
                           .threads = 64,
                           .blocks = 3};
  const std::vector<float> out = kernel.run(GetParam(), counting(768), 768);
  for (int at = 0; at < 768; ++at) EXPECT_EQ(out[at], at / 4 % 2 == 1 ? at ^ 252 : 0) << at;
}

TEST_P(Instructions, TmaLoadsSwizzledSteppedBoxesWithZerosOutside) {
  if (!target().has_tma()) GTEST_SKIP() << "no copy engine";
  for (const int swizzle : {0, 32, 64, 128}) {
    const int width = swizzle == 0 ? 12 : swizzle / 4;
    const SmallKernel kernel{.body = R"(
      void* barrier = shared + 1024;
      if (t == 0) barrier_init(barrier, 1);
      fence_async_proxy();
      sync_block();
      const int count = load<float>(in);
      if (t == 0) {
        barrier_arrive_expecting(barrier, count * 4);
        tma_load(shared, in_map, {-4, -2, 1, 0, 0}, barrier);
      }
      barrier_wait(barrier, 0);
      for (int at = t; at < count; at += 32) store(out + at, load<float>(shared + at));)",
                             .shared_bytes = 4104,
                             .in_map = {.rank = 5,
                                        .sizes = {7, 9, 3, 1, 1},
                                        .strides = {0, 32, 288, 864, 864},
                                        .box = {width, 15, 2, 1, 1},
                                        .steps = {1, 2, 1, 1, 1},
                                        .swizzle = swizzle}};
    std::vector<float> in = counting(216);
    in[0] = static_cast<float>(width * 16);
    const std::vector<float> out = kernel.run(GetParam(), in, std::size_t{16} * width);
    for (int at = 0; at < width * 16; ++at) {
      const int x = at % width - 4;
      const int y = at / width % 8 * 2 - 2;
      const int z = at / width / 8 + 1;
      const int place = swizzle == 0 ? at : at ^ (at / 32 % (swizzle / 16) * 4);
      ASSERT_EQ(out[place], x >= 0 && x < 7 && y >= 0 && y < 9 ? z * 72 + y * 8 + x : 0) << swizzle << ", " << at;
    }
  }
}

TEST_P(Instructions, TmaStoresOnlyInsideTheTensor) {
  if (!target().has_tma()) GTEST_SKIP() << "no copy engine";
  const SmallKernel kernel{
      .body = R"(
        store(shared + t, t + 1.0F);
        fence_async_proxy();
        sync_block();
        if (t == 0) tma_store(out_map, {4, 1, 0, 0, 0}, shared);
        commit_tma_stores();
        wait_tma_stores<0>();)",
      .out_map = {.rank = 5, .sizes = {8, 3, 1, 1, 1}, .strides = {0, 48, 192, 192, 192}, .box = {8, 4, 1, 1, 1}}};
  const std::vector<float> out = kernel.run(GetParam(), {}, 48);
  for (int at = 0; at < 48; ++at) {
    const int x = at % 12 - 4;
    const int y = at / 12 - 1;
    EXPECT_EQ(out[at], x >= 0 && x < 4 && y >= 0 && y < 2 ? y * 8 + x + 1 : 0) << at;
  }
}

}  // namespace
}  // namespace convolt
