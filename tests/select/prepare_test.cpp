// Compiling the backward passes' kernels in the background.
#include "convolt/prepare.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "convolt/plan.hpp"
#include "convolt/text.hpp"
#include "runtime/backend.hpp"
#include "runtime/parallel.hpp"
#include "select/choice.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

class Preparing : public testing::Test {
 protected:
  void SetUp() override {
    if (usable_cores() < 2) GTEST_SKIP() << "there is no spare core";
    fs::create_directory(cache.path() / "kernels");
    fs::permissions(cache.path() / "kernels", fs::perms::owner_all);
  }

  std::size_t compiled() const {
    const fs::directory_iterator files(cache.path() / "kernels");
    return std::ranges::count_if(files, [](const fs::path& file) { return !file.has_extension(); });
  }

  const test::ScratchCache cache;
  const Device device = parse_device("sim:sm_80");
};

TEST_F(Preparing, TheBackwardPassesThenCompileNothing) {
  const std::string layer = "conv n=1 c=8 k=8 groups=8 input=9 filter=2 pass=";
  const std::array gradients{parse_problem(layer + "bwd"), parse_problem(layer + "wrw")};
  std::size_t needed = 0;
  for (const Problem& problem : gradients) needed += choose(problem, backend(device).chip()).program.steps.size();

  prepare_backward(parse_problem(layer + "fwd activation=relu"), device);
  for (int tries = 0; compiled() < needed && tries < 3000; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  ASSERT_EQ(compiled(), needed);
  for (const Problem& problem : gradients) cached_plan(problem, device);
  EXPECT_EQ(compiled(), needed);
}

TEST_F(Preparing, AThreadEndsWithoutWaitingForAllThatItAskedFor) {
  constexpr int layers = 40;
  std::thread([&] {
    prepare_backward(ConvProblem{}, device);  // not valid
    for (int taps = 3; taps < 3 + layers; ++taps) {
      prepare_backward(parse_problem("conv n=1 c=8 k=8 groups=8 input=64 pass=fwd filter=" + std::to_string(taps)),
                       device);
    }
  }).join();
  EXPECT_LT(compiled(), layers);
}

}  // namespace
}  // namespace convolt
