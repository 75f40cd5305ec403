// Packs of precompiled kernels: what they give back, and what becomes of damaged ones.
#include "runtime/pack.hpp"

#include <gtest/gtest.h>

#include "runtime/small_kernel.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

class Packs : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = missing_compiler(sm_90); !reason.empty()) GTEST_SKIP() << reason;
    write_pack(file, sm_90, kernels, binaries, "some\nnotes");
  }

  const test::ScratchCache folder;
  const std::filesystem::path file = folder.path() / "kernels.pack";
  const std::vector<Kernel> kernels{SmallKernel{"out[0] = 1;"}.kernel(), SmallKernel{"out[0] = 2;"}.kernel()};
  const std::vector<Binary> binaries{{std::string(5000, 'a'), 40, 0}, {std::string("b\0\n", 3), 90, 16}};
};

TEST_F(Packs, HoldEachKernelCompressedAndNoOther) {
  const Pack pack(file, sm_90);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const Binary found = pack.find(kernels[index]).value_or(Binary{});
    EXPECT_EQ(found.code, binaries[index].code);
    EXPECT_EQ(found.registers, binaries[index].registers);
    EXPECT_EQ(found.scratch_bytes, binaries[index].scratch_bytes);
  }
  EXPECT_FALSE(pack.find(SmallKernel{.body = "out[0] = 1;", .threads = 64}.kernel()));
  EXPECT_EQ(pack.notes(), "some\nnotes");
  EXPECT_LT(file_size(file), 500);
  EXPECT_THROW(Pack(file, sm_80), Error);
}

TEST_F(Packs, NeverGiveOtherCodeWhereverTheyAreCutOrGarbled) {
  const std::string whole = test::contents_of(file);
  for (std::size_t place = 0; place < whole.size(); ++place) {
    std::string garbled = whole;
    garbled[place] ^= 0x10;
    for (const std::string& damaged : {garbled, whole.substr(0, place)}) {
      std::ofstream(file) << damaged;
      try {
        const Pack pack(file, sm_90);
        for (const int index : {0, 1})
          EXPECT_EQ(pack.find(kernels[index]).value_or(binaries[index]).code, binaries[index].code);
      } catch (const Error&) {
        EXPECT_LE(place, whole.find('\n'));
      }
    }
  }
}

TEST_F(Packs, ComeBeforeTheCacheAndNeedNoCompiler) {
  const Pack pack(file, sm_90);
  compile(std::span(kernels).first(1), sm_90);
  LoadedKernels loaded([]() -> std::unique_ptr<Compiler> { throw DeviceError("there is no compiler"); },
                       [&] { return &pack; });
  std::string code;
  const auto loader = [&](const Kernel&, const Binary& binary) -> void* { return (code = binary.code).data(); };
  loaded.load(SmallKernel{"out[0] = 1;"}.program(), sm_90, loader);
  EXPECT_EQ(code, binaries[0].code);
  EXPECT_THROW(loaded.load(SmallKernel{"out[0] = 3;"}.program(), sm_90, loader), DeviceError);
}

}  // namespace
}  // namespace convolt
