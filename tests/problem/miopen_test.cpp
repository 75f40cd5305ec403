// MIOpenDriver's commands, MIOpen's logs and its find-db keys, as problems.
#include <gmock/gmock.h>

#include "convolt/error.hpp"
#include "convolt/text.hpp"
#include "problem/checks.hpp"
#include "problem/words.hpp"
#include "support/files.hpp"

namespace convolt {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string normal_form(std::string_view line) {
  std::string text;
  for (const ListedProblem& listed : parse_line(line)) text += (text.empty() ? "" : "; ") + to_string(listed.problem);
  return text;
}

TEST(Miopen, CommandsAndKeysMeanWhatTheyDoToMiopen) {
  const std::string logged = "MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver ";
  for (const auto& [line, own] : std::initializer_list<std::pair<std::string, const char*>>{
           {"MIOpenDriver conv", "conv n=100 c=3 k=32 input=32x32 filter=3 layout=nchw"},
           {"convbfp16 -n 2 -n 4 -F 6 -p 1 -q 2 -u 3 -v 4 -l 5 -j 6 --pad_d 9 -S -1 # a comment",
            "conv n=4 c=3 k=32 input=32x32 filter=3 pad=1x2 stride=3x4 dilation=5x6 layout=nchw dtype=bf16 "
            "pass=bwd,wrw"},
           {"conv -_ 3 -! 8 -@ 2 -# 2 -$ 1 -^ 3 -F 1 -M 0 -I NDHWC -f ndhwc -O NDHWC",
            "conv n=100 c=3 k=32 input=8x32x32 filter=2x3x3 stride=2x1x1 pad=1x0x0 dilation=3x1x1 dtype=tf32 pass=fwd"},
           {"conv -n 2 -H 4 -W 4 -F 1 --out_layout CHWN",
            "conv n=2 c=3 k=32 input=4x4 filter=3 pass=fwd layout=nchw y_strides=1x8x4x2"},
           {"conv -m trans -c 4 -k 6 -g 2 -u 2 -v 2 -Y 1 -F 1",
            "conv_transpose n=100 c=4 k=6 groups=2 input=32x32 filter=3 stride=2 output_pad=1x0 layout=nchw pass=fwd"},
           {logged + "conv -m trans -c 4 -k 3 -g 2 -F 1",
            "conv_transpose n=100 c=4 k=6 groups=2 input=32x32 filter=3 layout=nchw pass=fwd"},
           {"conv -z same -H 7 -W 8 -u 2 -v 2 -F 1",
            "conv n=100 c=3 k=32 input=7x8 filter=3 stride=2 pad=1x0 layout=nchw pass=fwd"},
           {"conv -z valid -p 3 -H 1 -F 1 -b 1",
            "conv n=100 c=3 k=32 input=1x32 filter=3 pad_end=2x0 layout=nchw pass=fwd terms=bias"},
           {"bnormfp16 -m 1 -s 1 --layout NHWC",
            "batchnorm shape=32x3x32x32 pass=train dtype=f16 epsilon=0.001 running=0"},
           {logged + "bnorm -m 1 --forw 1 -s 1",
            "batchnorm shape=32x3x32x32 pass=train layout=nchw epsilon=0.001 saved=0"},
           {"bnorm -b 1 -D 2 -f 3",
            "batchnorm shape=32x3x2x32x32 mode=per_activation pass=bwd layout=nchw epsilon=0.001 activation=relu"},
           {"CBAInfer -M 1 -m 8 -A 0.5",
            "conv n=32 c=3 k=32 input=32x32 filter=3 layout=nchw pass=fwd terms=bias,scale,bias "
            "activation=leaky_relu:0.5"},
           {"CBAInferfp16 -F 2 -M 1",
            "batchnorm shape=32x3x32x32 pass=infer dtype=f16 layout=nchw epsilon=0.001 activation=relu"},
           {"gemm -m 2 -n 3 -k 4 -u 1 -B 2", "einsum a=bkm b=bkn out=bmn extents=b:1,m:2,n:3,k:4 terms=residual:f32:2"},
           {"64-112-112-7x7-3-224-224-256-3x3-2x2-1x1-0-NCHW-FP16-W=Solver:0.5,0,algo",
            "conv n=256 c=3 k=64 input=224x224 filter=7 stride=2 pad=3 layout=nchw dtype=f16 pass=wrw"},
           {"8-4-6-6-1x3x3-8-4-6-6-2-0x1x1-1x1x1-1x1x1-0-NDHWC-NDHWC-NDHWC-BF16-B_g8",
            "conv n=2 c=8 k=8 groups=8 input=4x6x6 filter=1x3x3 pad=0x1x1 dtype=bf16 pass=bwd"}}) {
    EXPECT_EQ(normal_form(line), normal_form(own)) << line;
  }
}

TEST(Miopen, WhatConvoltLacksIsRefusedByName) {
  for (const auto& [line, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"MIOpenDriver convint8 -n 1", "int8"},
           {"MIOpenDriver convbfp8 -n 1", "bfp8"},
           {"MIOpenDriver pool -n 1", "`pool`: is not an operation"},
           {"conv -Z 1 -L 4", "vectorised layouts"},
           {"conv -I NCHWc4", "vectorised layouts"},
           {"conv -U fp8", "--in_cast_type: is fp8"},
           {"conv -d x.bin", "data files"},
           {"conv -E 1", "`-E`: is not a flag of conv"},
           {"conv -n", "-n: needs a value"},
           {"conv -u 0", "stride: is 0x1"},
           {"bnorm -A 2", "--alpha: is 2"},
           {"CBAInfer -m 9", "ELU"},
           {"3-8-8-1x1-4-8-8-1-0x0-1x1-1x1-0-NCHW-INT8-F", "INT8"},
           {"3-8-8-1x1-4-8-8-1-0x0-1x1-1x1-0-NCHW-FP16-F_ciFP8", "cast types"},
           {"3-8-8-1x1-4-9-8-1-0x0-1x1-1x1-0-NCHW-FP16-F", "has an output of 1x4x9x8"},
           {"3-8-8-1x1-4-8-8-1-0x0-1x1", "must be like"}}) {
    EXPECT_THAT([line = line] { parse_line(line); }, ThrowsMessage<InvalidArgument>(HasSubstr(message))) << line;
  }
}

TEST(Miopen, ALogBecomesDistinctProblemsWithCounts) {
  const ProblemList list = read_problems(
      "conv layers are being built\n"
      "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -F 1 -t 1\n"
      "MIOpen(HIP): Command [Pooling_logging_cmd] ./bin/MIOpenDriver pool -M 0\n"
      " 50%|## | 77 MIOpen(HIP)  12.500: Command [LogCmdConvolution] MIOpenDriver.exe conv -n 2 -F 1 -t 1 -S 85\n"
      "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -F 4 -t 1\n"
      "# MIOpenDriver conv -n 3\n"
      "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 2 -F 1 -t 1\n",
      "log");
  ASSERT_EQ(list.problems.size(), 2);
  EXPECT_EQ(list.problems[0].count, 3);
  EXPECT_EQ(list.problems[1].count, 1);
  EXPECT_EQ(list.problems[1].line, 5);
  EXPECT_EQ(list.skipped_lines, 2);
}

TEST(Miopen, EveryCommandOfTheCorpusIsRead) {
  const std::string commands = test::shared_corpus("miopen_commands.txt");
  if (commands.empty()) GTEST_SKIP() << "../shared/corpus is not here";
  std::set<int> lines;
  for (const ListedProblem& listed : read_problems(commands, "corpus").problems) lines.insert(listed.line);
  EXPECT_EQ(lines.size(), split(commands, "\n").size());
}

TEST(Miopen, EveryKeyOfTheCorpusIsItsDecoding) {
  const std::string table = test::shared_corpus("miopen_keys.tsv");
  if (table.empty()) GTEST_SKIP() << "../shared/corpus is not here";
  for (const std::string_view row : split(std::string_view(table).substr(table.find('\n')), "\r\n")) {
    const auto cells = split(row, "\t");  // key db dims dir dtype layout N C K G x y filter pad stride dilation
    if (cells[4] == "INT8") continue;
    const auto conv = std::get<ConvProblem>(parse_problem(cells[0]));
    const ConvGeometry& geometry = conv.geometry;
    EXPECT_EQ(
        fmt::format("{} {} {} {} {} {} {} {} {}", "FBW"[static_cast<int>(conv.pass)],
                    spelled("FP32", "", "FP16", "BF16")[static_cast<int>(conv.dtype)], dims_text(conv.x.sizes),
                    dims_text(conv.y.sizes), dims_text({conv.w.sizes.begin() + 2, conv.w.sizes.end()}), geometry.groups,
                    dims_text(geometry.pad), dims_text(geometry.stride), dims_text(geometry.dilation)),
        fmt::format("{0} {1} {2}x{3}x{6} {2}x{4}x{7} {8} {5} {9} {10} {11}", cells[3], cells[4], cells[6], cells[7],
                    cells[8], cells[9], cells[10], cells[11], cells[12], cells[13], cells[14], cells[15]));
    const View usual = packed(conv.x.sizes, cells[5].starts_with("NHWC") ? Layout::nhwc : Layout::nchw);
    EXPECT_EQ(view_text("x", conv.x, usual), "") << cells[0];
  }
}

}  // namespace
}  // namespace convolt
