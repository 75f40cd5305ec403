// Tuning records: which problems share one, and what becomes of damaged, stale and contested ones.
#include "select/records.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "convolt/text.hpp"
#include "select/choice.hpp"
#include "select/fields.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

namespace fs = std::filesystem;

class Records : public testing::Test {
 protected:
  fs::path record_file() const { return fs::directory_iterator(cache.path() / "tuning")->path(); }

  bool finds(const std::string& line) const { return recorded_algorithm(parse_problem(line), chip) == second; }

  const test::ScratchCache cache;
  const Chip chip = typical_chip(sm_90);
  const std::string layer = " n=8 c=64 k=64 groups=64 pass=fwd dtype=bf16";
  const Problem problem = parse_problem("conv input=500 filter=5 pad=2" + layer);
  const std::vector<Candidate> candidates = rank(problem, chip).candidates;
  const Algorithm second = candidates.at(1).algorithm;
};

TEST_F(Records, EveryFieldOfEveryCandidateIsKeptAndThenChosen) {
  EXPECT_NE(choose(problem, chip).chooser, Chooser::tuning_record);
  for (const Candidate& candidate : candidates) {
    ASSERT_TRUE(record_algorithm(problem, chip, candidate.algorithm));
    const Choice choice = choose(problem, chip);
    EXPECT_EQ(choice.candidate.algorithm, candidate.algorithm);
    EXPECT_EQ(choice.chooser, Chooser::tuning_record);
  }
}

TEST_F(Records, OneLayerHasOneRecordHoweverItIsDescribed) {
  record_algorithm(problem, chip, second);
  EXPECT_TRUE(
      finds("conv input=1x500 filter=1x5 pad=0x2 stride=7x1 x_strides=32000x1x3x64 w_strides=5x99x0x1" + layer));
  EXPECT_TRUE(finds("conv input=500 filter=5 pad=2 terms=bias activation=relu" + layer));
  EXPECT_FALSE(finds("conv input=501 filter=5 pad=2" + layer));
  EXPECT_FALSE(finds("conv input=500 filter=5 pad=2 layout=nchw" + layer));
  EXPECT_FALSE(recorded_algorithm(problem, typical_chip(sm_80)));
}

TEST_F(Records, ADamagedRecordIsNoRecordAndCanBeReplaced) {
  record_algorithm(problem, chip, second);
  const std::string whole = test::contents_of(record_file());
  std::string garbled = whole;
  garbled[garbled.rfind('=') + 1] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.rfind(' ')), garbled, whole + whole}) {
    std::ofstream(record_file()) << damaged;
    EXPECT_NE(choose(problem, chip).chooser, Chooser::tuning_record);
    EXPECT_TRUE(record_algorithm(problem, chip, second));
  }
}

TEST_F(Records, ARecordThatTheBuilderRefusesIsPassedOver) {
  ASSERT_TRUE(record_algorithm(problem, chip, parse_algorithm("depthwise threads=7")));
  EXPECT_EQ(choose(problem, chip).candidate.algorithm, candidates[0].algorithm);
}

TEST_F(Records, AFolderThatOthersCanWriteToIsNotUsed) {
  record_algorithm(problem, chip, second);
  fs::permissions(cache.path() / "tuning", fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(recorded_algorithm(problem, chip));
  EXPECT_FALSE(record_algorithm(problem, chip, second));
}

TEST_F(Records, ARecordIsAlwaysWholeWhileManyProcessesWriteItAndAreKilled) {
  record_algorithm(problem, chip, second);
  std::vector<pid_t> writers;
  for (std::size_t index = 0; index < 16; ++index) {
    writers.push_back(fork());
    if (writers.back() != 0) continue;
    for (int time = 0; time < 200; ++time) record_algorithm(problem, chip, candidates[index % 2].algorithm);
    _exit(0);
  }
  for (const pid_t writer : writers) {
    ASSERT_GT(writer, 0);
    for (int time = 0; time < 20; ++time) {
      const auto found = recorded_algorithm(problem, chip);
      EXPECT_TRUE(found == candidates[0].algorithm || found == second);
    }
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
  }
  EXPECT_TRUE(recorded_algorithm(problem, chip));
}

}  // namespace
}  // namespace convolt
