// What a pack is filled with.
#include "check/packing.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "convolt/text.hpp"

namespace convolt {
namespace {

TEST(Packing, GeneralKernelsServeNormsOfAnyShape) {
  const Chip chip = typical_chip(sm_90);
  for (const std::string form : {" dtype=bf16 layout=nhwc", " dtype=f32 layout=nchw"}) {
    std::vector<Job> jobs;
    for (const ListedProblem& listed : parse_line("batchnorm shape=32x64x28x28" + form))
      jobs.push_back({listed.problem, {choose(listed.problem, chip)}});
    const Stock stock = choose_pack(jobs, chip, 0, SIZE_MAX);
    for (const char* odd : {"batchnorm shape=3x7x33x35", "groupnorm shape=5x21x9x11x7 groups=3"}) {
      for (const ListedProblem& listed : parse_line(odd + form))
        EXPECT_TRUE(choose_stocked(listed.problem, chip, stock, INFINITY, SIZE_MAX)) << to_string(listed.problem);
    }
  }
}

}  // namespace
}  // namespace convolt
