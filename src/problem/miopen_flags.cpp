// MIOpenDriver's bases and flags.
#include <algorithm>
#include <cmath>

#include "problem/checks.hpp"
#include "problem/miopen.hpp"
#include "problem/words.hpp"

namespace convolt::miopen {
namespace {

struct Flag {
  std::string_view name;
  char letter = 0;
  std::string_view otherwise;
  std::string_view lacking;  // what any other value asks for, if convolt has no such thing
};

// clang-format off
constexpr Flag common_flags[] = {{"verify", 'V', "1"}, {"time", 't', "0"}, {"iter", 'i', "10"}};

constexpr Flag window_flags[] = {
    {"in_channels", 'c', "3"}, {"out_channels", 'k', "32"}, {"group_count", 'g', "1"},
    {"in_h", 'H', "32"}, {"in_w", 'W', "32"}, {"fil_h", 'y', "3"}, {"fil_w", 'x', "3"},
    {"conv_stride_h", 'u', "1"}, {"conv_stride_w", 'v', "1"}, {"pad_h", 'p', "0"}, {"pad_w", 'q', "0"},
    {"dilation_h", 'l', "1"}, {"dilation_w", 'j', "1"}, {"pad_mode", 'z', "default"}, {"pad_val", 'r', "0"},
    {"in_layout", 'I'}, {"fil_layout", 'f'}, {"out_layout", 'O'}, {"wall", 'w', "0"}};

constexpr Flag conv_flags[] = {
    {"forw", 'F', "0"}, {"batchsize", 'n', "100"}, {"mode", 'm', "conv"}, {"bias", 'b', "0"}, {"spatial_dim", '_', "2"},
    {"in_d", '!', "32"}, {"fil_d", '@', "3"}, {"conv_stride_d", '#', "1"}, {"pad_d", '$', "0"}, {"dilation_d", '^', "1"},
    {"trans_output_pad_d", '%', "0"}, {"trans_output_pad_h", 'Y', "0"}, {"trans_output_pad_w", 'X', "0"},
    {"math_type", 'M', "-1"}, {"search", 's', "0"}, {"solution", 'S', "-1"}, {"printconv", 'P', "1"},
    {"verification_cache", 'C'}, {"gpualloc", 'G', "0"}, {"init_output_nan", 'N', "0"}, {"tuning_policy", '&', "0"},
    {"tensor_vect", 'Z', "0", "vectorised layouts"}, {"vector_length", 'L', "1", "vectorised layouts"},
    {"in_cast_type", 'U', "-1", "cast types"}, {"wei_cast_type", 'R', "-1", "cast types"},
    {"out_cast_type", 'T', "-1", "cast types"}, {"dump_output", 'o', "0", "data files"},
    {"in_data", 'd', "", "data files"}, {"weights", 'e', "", "data files"}, {"in_bias", 'a', "", "data files"},
    {"dout_data", 'D', "", "data files"}};

constexpr Flag fusion_flags[] = {
    {"fusion_mode", 'F', "0"}, {"batchsize", 'n', "32"}, {"activMode", 'm', "3"}, {"bnMode", 'M', "0"},
    {"alpha", 'A', "1"}, {"beta", 'B', "0"}, {"gamma", 'G', "1"}, {"dot_graph", 'D', "", "fusion graphs"}};

constexpr Flag bnorm_flags[] = {
    {"forw", 'F', "0"}, {"back", 'b', "0"}, {"batchsize", 'n', "32"}, {"in_channels", 'c', "3"},
    {"in_d", 'D', "0"}, {"in_h", 'H', "32"}, {"in_w", 'W', "32"}, {"layout", 'L'}, {"mode", 'm', "0"},
    {"save", 's', "0"}, {"run", 'r', "0"}, {"wall", 'w', "0"}, {"printconv", 'P', "1"}, {"tuning_policy", '&', "0"},
    {"activ_mode", 'f', "0"}, {"activ_alpha", 'x', "1"}, {"activ_beta", 'y', "1"}, {"activ_gamma", 'z', "1"},
    {"inverse_variance", 'I'}, {"ping_pong_buffers", 'Q', "0", "second set of running statistics"},
    {"alpha", 'A', "1", "blended batch norm"}, {"beta", 'B', "0", "blended batch norm"}};

constexpr Flag gemm_flags[] = {
    {"a_h", 'm', "256"}, {"b_w", 'n', "256"}, {"a_w", 'k', "256"}, {"batch_count", 'b', "1"}, {"isColMajor", 'C', "0"},
    {"transA", 'u', "0"}, {"transB", 'v', "0"}, {"alpha", 'A', "1"}, {"beta", 'B', "0"},
    {"forw", 'F', "1", "other pass of a GEMM"}};
// clang-format on

constexpr auto base_names = spelled("conv", "bnorm", "cbainfer", "gemm");
constexpr auto type_names =
    spelled("", "fp16", "bfp16", "fp16fp32", "bfp16fp32", "int8", "int8x4", "fp8", "bfp8", "fp64");

std::vector<Flag> flags_of(Base base) {
  std::vector<Flag> flags;
  const auto add = [&](std::span<const Flag> more) { flags.append_range(more); };
  if (base == Base::conv || base == Base::fusion) add(window_flags);
  add(std::array<std::span<const Flag>, 4>{conv_flags, bnorm_flags, fusion_flags, gemm_flags}[static_cast<int>(base)]);
  add(common_flags);
  return flags;
}

/// A base's operation, and the suffix that names its type.
std::optional<std::pair<Base, std::string>> read_base(std::string_view word) {
  const std::string lower = lower_case(word);
  for (std::size_t base = 0; base < base_names.size(); ++base) {
    if (!lower.starts_with(base_names[base])) continue;
    const std::string type = lower.substr(base_names[base].size());
    if (std::ranges::contains(type_names, type)) return {{static_cast<Base>(base), type}};
  }
  return std::nullopt;
}

const Flag& find_flag(const std::vector<Flag>& flags, std::string_view word, std::string_view base) {
  const auto found = std::ranges::find_if(flags, [&](const Flag& flag) {
    if (word.starts_with("--")) return lower_case(word.substr(2)) == lower_case(flag.name);
    return word.size() == 2 && word[0] == '-' && word[1] == flag.letter;
  });
  if (found == flags.end())
    refuse("`{}`: is not a flag of {}; each flag is one word, and its value the next", word, base);
  return *found;
}

bool is_default(const Flag& flag, std::string_view value) {
  const bool number = value.find_first_not_of("0123456789.-") == std::string_view::npos;
  if (value == flag.otherwise || !number || flag.otherwise.empty()) return value == flag.otherwise;
  return parse_real(flag.name, value) == parse_real(flag.name, flag.otherwise);
}

}  // namespace

bool is_operation(std::string_view command) {
  return read_base(command.substr(0, command.find_first_of(" \t"))).has_value();
}

std::optional<std::string_view> find_command(std::string_view line) {
  const std::size_t driver = lower_case(line).find("miopendriver");
  const std::size_t gap = line.find_first_of(" \t", driver == std::string::npos ? 0 : driver);
  const std::size_t next = line.find_first_not_of(" \t", gap);
  if (next == std::string_view::npos) return std::nullopt;
  if (driver != std::string::npos) return line.substr(next);
  return is_operation(line) && line[next] == '-' ? std::optional(line) : std::nullopt;
}

Command::Command(std::span<const std::string_view> words) {
  const std::string_view first = words.empty() ? "" : words[0];
  const auto base = read_base(first);
  if (!base) refuse("`{}`: is not an operation of convolt's; it has conv, bnorm, CBAInfer and gemm", first);
  const std::string& type = base->second;
  if (!type.empty() && !type.contains("fp16")) {
    refuse("{}: needs {}, which convolt lacks; it has fp32, fp16 and bfp16", first, type);
  }
  base_ = base->first;
  dtype_ = type.empty() ? DataType::f32 : type[0] == 'b' ? DataType::bf16 : DataType::f16;

  const std::vector<Flag> flags = flags_of(base_);
  for (const Flag& flag : flags) values_[flag.name] = flag.otherwise;
  if (base_ == Base::gemm) values_["verify"] = "0";
  for (std::size_t index = 1; index < words.size() && !words[index].starts_with('#'); index += 2) {
    const Flag& flag = find_flag(flags, words[index], first);
    if (index + 1 == words.size()) refuse("{}: needs a value", words[index]);
    values_[flag.name] = words[index + 1];
  }
  for (const Flag& flag : flags) {
    if (flag.lacking.empty() || is_default(flag, text(flag.name))) continue;
    refuse("--{}: is {}, but convolt has no {}", flag.name, text(flag.name), flag.lacking);
  }
}

const std::string& Command::text(std::string_view flag) const { return values_.at(flag); }

std::int64_t Command::integer(std::string_view flag) const {
  const double value = real(flag);  // lines in the wild have such as `-F 1.`
  if (value != std::trunc(value) || std::abs(value) > INT32_MAX) {
    refuse("--{}: is {}, but must be a whole number that fits 32 bits", flag, text(flag));
  }
  return static_cast<std::int64_t>(value);
}

double Command::real(std::string_view flag) const { return parse_real(fmt::format("--{}", flag), text(flag)); }

std::string Command::help() const {
  std::string text;
  for (const Flag& flag : flags_of(base_)) {
    if (flag.lacking.empty()) text += fmt::format("  -{} --{:20} {}\n", flag.letter, flag.name, values_.at(flag.name));
  }
  return text;
}

}  // namespace convolt::miopen
