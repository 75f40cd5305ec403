// The `convolt` program, as a shell runs it.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "runtime/small_kernel.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Cli : public testing::Test {
 protected:
  /// With the programs beside this one on its path.
  std::FILE* start(const std::string& command) const {
    const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    // NOLINTNEXTLINE(bugprone-command-processor): the tests are shell commands, as users type them
    return popen(
        ("cd '" + cache.path().string() + "'; PATH='" + programs.string() + "':$PATH; exec 2>&1; " + command).c_str(),
        "r");
  }

  static std::string next_line(std::FILE* pipe) {
    std::array<char, 1 << 16> line{};
    return std::fgets(line.data(), line.size(), pipe) != nullptr ? line.data() : "";
  }

  static std::string finish(std::FILE* pipe, int status) {
    std::string output;
    for (std::string line; !(line = next_line(pipe)).empty();) output += line;
    const int ended = pclose(pipe);
    EXPECT_EQ(WIFEXITED(ended) ? WEXITSTATUS(ended) : -1, status) << output;
    return output;
  }

  std::string output(const std::string& command, int status = 0) const { return finish(start(command), status); }

  const test::ScratchCache cache;
  const std::string layer = " conv n=2 c=16 k=16 groups=16 input=9x9 filter=3 pad=1 ";
};

TEST_F(Cli, RunChecksAndTimesEachPassTypeAndLayout) {
  EXPECT_THAT(output("convolt run" + layer + "--device cpu --dtype f32,bf16 --layout nhwc,nchw"),
              AllOf(HasSubstr("pass=wrw dtype=bf16 layout=nchw\n  ok"),
                    ContainsRegex("us .* TFLOP/s .* GB/s .*% of roofline  error"), HasSubstr("12 passed, 0 failed")));
}

TEST_F(Cli, JsonKeepsANameAsText) {
  EXPECT_THAT(output("convolt run" + layer + R"('name=a"b\c' --device cpu --pass fwd --json)"),
              AllOf(HasSubstr(R"("name":"a\"b\\c")"), HasSubstr(R"("verdict":"ok")"), HasSubstr(R"("deviation_us":)")));
}

TEST_F(Cli, BadInputExitsWithTwoAndSaysWhy) {
  EXPECT_THAT(output("printf '# net\\nconv n=1 c=3 k=4 groups=2 input=5 filter=1' > net.txt; convolt run net.txt", 2),
              HasSubstr("net.txt:2: groups: is 2"));
  EXPECT_THAT(output("convolt run missing.txt", 2), HasSubstr("missing.txt: cannot be opened"));
  EXPECT_THAT(output("echo | convolt run -", 2), HasSubstr("holds no problem"));
  EXPECT_THAT(output("convolt run" + layer + "--device tpu", 2), HasSubstr("tpu"));
  EXPECT_THAT(output("convolt run" + layer + "--algorithm 'patch rose=4'", 2), HasSubstr("rose: is an unknown key"));
  EXPECT_THAT(output("convolt run" + layer + "--fast", 2), HasSubstr("--fast"));
  EXPECT_THAT(output("convolt run" + layer + "--non-finite 99", 2), HasSubstr("no problem reads"));
}

TEST_F(Cli, AProblemThatDoesNotFitInMemoryFailsAlone) {
  EXPECT_THAT(output("printf 'conv n=99999999 c=1 k=1 input=999999 filter=1\\n" + layer +
                         "' | convolt run - --device cpu --pass wrw --no-time",
                     1),
              AllOf(HasSubstr("cannot allocate"), HasSubstr("1 passed, 1 failed")));
}

TEST_F(Cli, ExplainNeedsNoGpu) {
  EXPECT_THAT(output("convolt explain" + layer + "pass=fwd --arch sm_90 --json"),
              AllOf(HasSubstr(R"({"problem":"conv n=2 c=16 k=16 groups=16 input=9x9 filter=3x3 pad=1 pass=fwd)"),
                    HasSubstr(R"("candidates":[{"algorithm":{"family":)"), HasSubstr(R"("refusals":[{"family":)")));
}

TEST_F(Cli, AnAlgorithmIsForcedByItsFields) {
  const std::string run = "convolt run" + layer + "pass=fwd --device sim:sm_80 --algorithm ";
  EXPECT_THAT(output(run + "'depthwise threads=96'"), ContainsRegex("ok .*depthwise .* threads=96"));
  EXPECT_THAT(output(run + "'depthwise thread_channels=3'", 2), HasSubstr("a thread takes one channel or two"));
}

TEST_F(Cli, LaterRunsUseWhatTuneRecorded) {
  const std::string rest = layer + "pass=fwd --device cpu";
  output("convolt tune" + rest + " --no-record");
  EXPECT_THAT(output("convolt run" + rest), Not(HasSubstr("tuning record")));
  output("convolt tune" + rest);
  EXPECT_THAT(output("convolt run" + rest), HasSubstr("(tuning record)"));
  EXPECT_THAT(output("CONVOLT_CACHE_DIR=/dev/null/cache convolt tune" + rest, 2), HasSubstr("could not be kept"));
}

TEST_F(Cli, InterruptingTuneKeepsWhatWasMeasured) {
  // The output overflows the pipe, so the program cannot finish before it is read.
  std::FILE* pipe = start(
      "seq 3000 | sed 's/.*/conv n=1 c=2 k=2 input=& filter=1 pass=fwd/' > many.txt; echo $$; "
      "exec convolt tune many.txt --device cpu --json");
  const int process = std::stoi(next_line(pipe));
  EXPECT_THAT(next_line(pipe), HasSubstr("input=1 "));
  kill(process, SIGINT);
  EXPECT_THAT(finish(pipe, 130), HasSubstr("interrupted"));
  EXPECT_THAT(output("head -1 many.txt | convolt explain - --device cpu"), HasSubstr("(tuning record)"));
  EXPECT_THAT(output("tail -1 many.txt | convolt explain - --device cpu"), Not(HasSubstr("(tuning record)")));
}

TEST_F(Cli, TheLogIsReplayed) {
  EXPECT_THAT(
      output(
          "CONVOLT_LOG=1 convolt conv -n 1 -O NHWC -b 1 --device cpu 2>log >/dev/null; convolt run log --device cpu"),
      AllOf(HasSubstr("y_strides="), HasSubstr("4 passed, 0 failed")));
}

TEST_F(Cli, AnMiopenLogBecomesATable) {
  const std::string line = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1 -F 1\\n";
  EXPECT_THAT(output("printf '" + line + "epoch 1\\n" + line + "' | convolt run - --device cpu"),
              AllOf(HasSubstr("skipped 1 lines"), ContainsRegex("problem\n +[0-9.]+ +2 +[0-9.]+  conv n=1 ")));
}

TEST_F(Cli, MiopenDriverPrintsWhatScriptsParse) {
  EXPECT_THAT(output("MIOpenDriver conv -n 2 -c 4 -k 8 -H 6 -W 7 -t 1 -w 1 -i 2 --device cpu"),
              AllOf(testing::StartsWith("MIOpenDriver conv -n 2"), HasSubstr("Wall-clock Time Forward Conv. Elapsed: "),
                    ContainsRegex("MIOpen Backward Data Conv. Algorithm: [0-9]+, Solution: [0-9]+/\\w+\n"),
                    ContainsRegex("GPU Kernel Time Backward Weights Conv. Elapsed: [0-9]+\\.[0-9]{6} ms \\(average\\)"),
                    HasSubstr("stats: fwd-conv3x3u1, 2, 4, 4, 5, 3, 3, 8,  23040, 2496, 1280, "),
                    HasSubstr("Backward Convolution Weights Verifies OK on CPU reference (")));
  EXPECT_THAT(output("convolt bnormfp16 -n 4 -m 1 -b 1 -t 1 --device cpu"),
              AllOf(HasSubstr("stats: bnormb, 0, "), HasSubstr("Backwards Prop Batch Norm Verifies on CPU and GPU.")));
  EXPECT_THAT(output("convolt CBAInfer -n 1 --device cpu"), HasSubstr("Forward Activation Verifies on CPU and GPU"));
  EXPECT_THAT(output("convolt gemm -m 9 -C 1 -V 1 --device cpu"), HasSubstr("Forward GEMM Verifies on CPU and GPU"));
  EXPECT_THAT(output("MIOpenDriver convint8 -n 1", 2), HasSubstr("needs int8"));
}

TEST_F(Cli, APackServesOtherSizesThatItIsNearlyBestFor) {
  if (const std::string reason = missing_compiler(sm_90); !reason.empty()) GTEST_SKIP() << reason;
  const std::string audio = " conv c=256 k=256 groups=256 filter=9 pass=fwd dtype=bf16 --arch sm_90 input=";
  output("convolt compile" + audio + "2048 n=8 --pack audio.pack");
  const auto packed = [&](const std::string& command) { return output("CONVOLT_PACK=audio.pack " + command); };
  const auto kernel = [&](const std::string& printed) { return printed.substr(0, printed.find('\n')); };
  const std::string first = kernel(output("convolt compile" + audio + "2048 n=8"));
  EXPECT_NE(kernel(output("convolt compile" + audio + "2400 n=8")), first);
  EXPECT_EQ(kernel(packed("convolt compile" + audio + "2400 n=8")), first);
  EXPECT_NE(kernel(packed("convolt compile" + audio + "12 n=4096")), first);
}

TEST_F(Cli, WithNoCompilerAPacksGeneralKernelsServeAnyLayer) {
  if (const std::string reason = missing_compiler(sm_90); !reason.empty()) GTEST_SKIP() << reason;
  output("convolt compile conv n=8 c=64 k=64 input=14x14 filter=3 pass=fwd dtype=bf16 --arch sm_90 --pack one.pack");
  const std::string explain =
      " convolt explain conv n=3 c=10 k=15 groups=5 input=9x8x7 filter=2x5x3 stride=2 pad=1 pass=fwd dtype=bf16"
      " --top 1 --arch sm_90";
  EXPECT_THAT(output("CONVOLT_NVRTC=absent CONVOLT_PACK=one.pack" + explain), HasSubstr("general=true"));
  EXPECT_THAT(output("CONVOLT_NVRTC=absent" + explain), Not(HasSubstr("general=true")));
  EXPECT_EQ(output("CONVOLT_PACK=one.pack" + explain), output(explain));
}

}  // namespace
}  // namespace convolt
