// The default kernels of bench/workloads compile for every target, with nothing left in scratch memory.
// A run takes one problem from each file; CONVOLT_TEST_ALL_WORKLOADS=1 takes every pass of every line.
#include <gmock/gmock.h>

#include <set>

#include "convolt/text.hpp"
#include "runtime/footprint.hpp"
#include "runtime/log.hpp"
#include "runtime/small_kernel.hpp"
#include "select/choice.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

/// `turn` moves the sample on, so that the targets between them see every pass, type and layout.
std::vector<Problem> workload_problems(std::size_t turn) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(CONVOLT_SOURCE_DIR "/bench/workloads")) {
    if (entry.path().extension() == ".txt") files.insert(entry);
  }
  constexpr std::array types{DataType::bf16, DataType::f16, DataType::bf16, DataType::tf32, DataType::f32};
  const bool everything = switched_on("CONVOLT_TEST_ALL_WORKLOADS");
  std::vector<Problem> problems;
  for (const auto& file : files) {
    ++turn;
    const TextDefaults varied{types.at(turn % types.size()), turn % 4 == 0 ? Layout::nchw : Layout::nhwc};
    const auto listed =
        read_problems(test::contents_of(file), file.string(), everything ? TextDefaults{DataType::bf16} : varied)
            .problems;
    for (std::size_t index = 0; index < listed.size(); ++index) {
      if (everything || index == turn % listed.size()) problems.push_back(listed[index].problem);
    }
  }
  return problems;
}

class Targets : public testing::TestWithParam<Target> {
  void SetUp() override {
    if (const std::string reason = missing_compiler(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
  }
};
class AmdTargets : public Targets {};

std::string name_of_target(const testing::TestParamInfo<Target>& test) { return to_string(test.param); }

INSTANTIATE_TEST_SUITE_P(, Targets, testing::Values(sm_80, sm_90, sm_120, gfx90a, gfx942, gfx1100, gfx1201),
                         name_of_target);
INSTANTIATE_TEST_SUITE_P(, AmdTargets, testing::Values(gfx90a, gfx942, gfx1100, gfx1201), name_of_target);

TEST_P(Targets, DefaultKernelsUseNoScratchMemory) {
  const Chip chip = typical_chip(GetParam());
  std::vector<Kernel> kernels;
  std::vector<std::string> users;
  for (const Problem& problem : workload_problems(GetParam().version)) {
    const Choice choice = choose(problem, chip);
    for (const Kernel& kernel : kernels_of(choice.program)) {
      kernels.push_back(kernel);
      users.push_back(to_string(problem) + "\n" + describe(choice.candidate.algorithm));
    }
  }
  ASSERT_GE(kernels.size(), 9);
  const std::vector<Binary> binaries = compile(kernels, chip.target);
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    EXPECT_GT(binaries[index].registers, 0);
    EXPECT_EQ(binaries[index].scratch_bytes, 0) << kernels[index].name << " of " << users[index];
  }
}

std::string disassembly(const Binary& binary) {
  const test::ScratchCache folder;
  std::ofstream(folder.path() / "code") << binary.code;
  const std::string command = "cd '" + folder.path().string() + R"(' && "$LLVM_OBJDUMP" -d code > text)";
  EXPECT_EQ(std::system(command.c_str()), 0) << command;
  return test::contents_of(folder.path() / "text");
}

TEST_P(AmdTargets, AlignedProblemsUseMatrixInstructionsAndWideLoads) {
  if (environment("LLVM_OBJDUMP").empty()) GTEST_SKIP() << "set LLVM_OBJDUMP to a disassembler of LLVM 19 or later";
  const Chip chip = typical_chip(GetParam());
  for (const char* line : {"conv n=32 c=128 k=128 input=28x28 filter=3x3 pad=1 pass=fwd dtype=bf16",
                           "conv n=32 c=256 k=256 groups=16 input=28x28 filter=3x3 pad=1 pass=wrw dtype=f16"}) {
    const Program program = choose(parse_problem(line), chip).program;
    const std::vector<Binary> binaries = compile(kernels_of(program), chip.target);
    const std::string text = disassembly(binaries.front());
    const char* instruction = chip.target.is_cdna() ? "v_mfma" : "v_wmma";
    EXPECT_TRUE(testing::Value(text, HasSubstr(instruction))) << line;
    EXPECT_TRUE(testing::Value(text, ContainsRegex("global_load_(dwordx4|b128)"))) << line;
    const auto& launch = std::get<Launch>(program.steps.front());
    EXPECT_THAT(footprint(launch, binaries.front(), DataType::f16, chip).instruction, HasSubstr(instruction));
  }
}

}  // namespace
}  // namespace convolt
