// The machine code of the default kernels of bench/workloads, on every target.
//
// A run takes a few problems for each target. With CONVOLT_TEST_ALL_WORKLOADS=1, as in CI, it takes a wider sample, and
// for gfx942 and gfx1100 every pass of every line.
#include <gmock/gmock.h>

#include <set>

#include "check/sweep.hpp"
#include "convolt/text.hpp"
#include "runtime/footprint.hpp"
#include "runtime/log.hpp"
#include "runtime/small_kernel.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

std::vector<ListedProblem> workloads(TextDefaults defaults) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(CONVOLT_SOURCE_DIR "/bench/workloads")) {
    if (entry.path().extension() == ".txt") files.insert(entry);
  }
  std::string lines;
  for (const auto& file : files) lines += test::contents_of(file);
  return read_problems(lines, "bench/workloads", defaults).problems;
}

/// Each target's sample is another, so that between them they see every pass, type and layout.
std::vector<Job> default_choices(const Chip& chip) {
  const bool thorough = switched_on("CONVOLT_TEST_ALL_WORKLOADS");
  std::vector<Job> jobs;
  const auto take = [&](TextDefaults defaults, std::size_t first, std::size_t step) {
    const std::vector<ListedProblem> all = workloads(defaults);
    for (std::size_t index = first % step; index < all.size(); index += step) {
      jobs.push_back({all[index].problem, {choose(all[index].problem, chip)}});
    }
  };
  const std::size_t turn = chip.target.version / 2;
  const bool whole = chip.target == gfx942 || chip.target == gfx1100;
  take({DataType::bf16}, turn, !thorough ? 149 : whole ? 1 : 11);
  take({DataType::f16, Layout::nchw}, turn + 20, thorough ? 41 : 283);
  take({turn % 2 == 0 ? DataType::f32 : DataType::tf32}, turn + 70, thorough ? 41 : 283);
  return jobs;
}

std::string disassembly(const Binary& binary) {
  const test::ScratchCache folder;
  std::ofstream(folder.path() / "code") << binary.code;
  const std::string command = "cd '" + folder.path().string() + R"(' && "$LLVM_OBJDUMP" -d code > text)";
  EXPECT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(bugprone-command-processor)
  return test::contents_of(folder.path() / "text");
}

/// Whether each pixel of both activations begins at a multiple of 16 bytes.
bool is_aligned(const Problem& problem) {
  const auto* conv = std::get_if<ConvProblem>(&problem);
  const auto aligned = [&](const View& view) {
    return view.strides[1] == 1 && view.sizes[1] * size_of(conv->dtype) % 16 == 0;
  };
  return conv != nullptr && aligned(conv->x) && aligned(conv->y);
}

class Targets : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override {
    if (const std::string reason = missing_compiler(chip.target); !reason.empty()) GTEST_SKIP() << reason;
    jobs = default_choices(chip);
    kernels_ = kernels_of(jobs);
    binaries_ = compile(kernels_, chip.target);
    std::printf("%zu problems, with %zu kernels\n", jobs.size(), kernels_.size());
  }

  const Binary& binary_of(const Launch& launch) const {
    return binaries_.at(std::ranges::find(kernels_, launch.kernel) - kernels_.begin());
  }

  static std::string title(const Job& job) {
    return to_string(job.problem) + "\n" + describe(job.choices[0].candidate.algorithm);
  }

  const Chip chip = typical_chip(GetParam());
  std::vector<Job> jobs;

 private:
  std::vector<Kernel> kernels_;
  std::vector<Binary> binaries_;
};
class AmdTargets : public Targets {};

std::string name_of_target(const testing::TestParamInfo<Target>& test) { return to_string(test.param); }

INSTANTIATE_TEST_SUITE_P(, Targets, testing::Values(sm_80, sm_90, sm_120, gfx90a, gfx942, gfx1100, gfx1201),
                         name_of_target);
INSTANTIATE_TEST_SUITE_P(, AmdTargets, testing::Values(gfx90a, gfx942, gfx1100, gfx1201), name_of_target);

TEST_P(Targets, DefaultKernelsUseNoScratchMemory) {
  for (const Job& job : jobs) {
    for (const auto& step : job.choices[0].program.steps) {
      const auto& launch = std::get<Launch>(step);
      EXPECT_GT(binary_of(launch).registers, 0);
      EXPECT_EQ(binary_of(launch).scratch_bytes, 0) << launch.kernel.name << " of " << title(job);
    }
  }
}

TEST_P(AmdTargets, DefaultKernelsUseMatrixInstructionsAndWideLoads) {
  if (environment("LLVM_OBJDUMP").empty()) GTEST_SKIP() << "set LLVM_OBJDUMP to a disassembler of LLVM 19 or later";
  const char* instruction = chip.target.is_cdna() ? "v_mfma" : "v_wmma";
  const char* wide_load = chip.target.is_cdna() ? "global_load_dwordx4" : "global_load_b128";
  for (const Job& job : jobs) {
    SCOPED_TRACE(title(job));
    const DataType type = signature_of(job.problem, chip.target).dtype;
    const Choice& choice = job.choices[0];
    bool multiplies = false;
    bool loads_widely = false;
    for (const auto& step : choice.program.steps) {
      const auto& launch = std::get<Launch>(step);
      const std::string text = disassembly(binary_of(launch));
      const std::string explained = footprint(launch, binary_of(launch), type, chip).instruction;
      EXPECT_EQ(text.contains(instruction), explained.contains(instruction)) << launch.kernel.name << ": " << explained;
      if (multiplies) continue;  // what follows the product only adds up or repacks
      multiplies = text.contains(instruction);
      if (multiplies || &step == choice.program.steps.data()) loads_widely = text.contains(wide_load);
    }
    const std::string_view family = family_of(choice.candidate.algorithm);
    const bool on_vector_units = family == DepthwiseAlgorithm::family || family == NormAlgorithm::family;
    EXPECT_EQ(multiplies, !on_vector_units && has_matrix_cores(chip.target, type));
    EXPECT_TRUE(loads_widely || !is_aligned(job.problem));
  }
}

}  // namespace
}  // namespace convolt
