// The parts that every operation's line of text is made of, read and printed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "convolt/text.hpp"

namespace convolt {

/// The pieces between any of the separators, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators = " \t\r\n");
std::string lower_case(std::string_view text);

/// These throw InvalidArgument, naming `key`, unless all of `text` is what they read.
std::int64_t parse_integer(std::string_view key, std::string_view text);
double parse_real(std::string_view key, std::string_view text);
/// Integers between `x`, `X`, `×` or commas.
Dims parse_dims(std::string_view key, std::string_view text);
std::size_t parse_choice(std::string_view key, std::string_view text, std::span<const std::string_view> choices);

template <Named Enum>
Enum parse_name(std::string_view key, std::string_view text) {
  return static_cast<Enum>(parse_choice(key, text, enumerators(Enum{})));
}

/// A line's first word and its `key=value` pairs. A key without `otherwise` is required.
class Words {
 public:
  explicit Words(std::string_view line);

  const std::string& first() const { return first_; }

  std::optional<std::string> find(std::string_view key);
  std::string text(std::string_view key);
  std::int64_t integer(std::string_view key, std::optional<std::int64_t> otherwise = {});
  double real(std::string_view key, double otherwise);
  bool flag(std::string_view key, bool otherwise);
  Dims dims(std::string_view key, std::optional<Dims> otherwise = {});

  template <Named Enum>
  Enum choice(std::string_view key, Enum otherwise) {
    const auto value = find(key);
    return value ? parse_name<Enum>(key, *value) : otherwise;
  }
  /// The values in a list such as `pass=fwd,bwd`.
  template <Named Enum>
  std::vector<Enum> choices(std::string_view key, std::vector<Enum> otherwise) {
    const auto list = find(key);
    if (!list) return otherwise;
    std::vector<Enum> values;
    for (const std::string_view item : split(*list, ",")) values.push_back(parse_name<Enum>(key, item));
    if (values.empty()) values.push_back(parse_name<Enum>(key, *list));
    return values;
  }

  /// `usual`, changed by the keys `NAME_strides` and `NAME_align`.
  View view(std::string_view name, View usual);

  /// Refuses any key that nobody has asked for.
  void finish() const;

 private:
  std::string first_;
  std::vector<std::pair<std::string, std::string>> pairs_;
  std::vector<std::string> asked_;
};

/// The keys that `Words::view` needs to make `view` from `usual`, each after a space.
std::string view_text(std::string_view name, const View& view, const View& usual);

/// The key `activation=NAME[:LOW[:HIGH]]`. Its text has a space in front, and is empty for the identity.
ActivationFunction read_activation(Words& words);
std::string activation_text(const ActivationFunction& activation);

/// What an epilogue's keys are relative to.
struct EpilogueTarget {
  const View& output;
  std::size_t channel_axis;  // the one along which a bias or a scale varies
  DataType dtype;
};

/// The keys `alpha=`, `terms=KIND[:DTYPE[:COEFFICIENT]],...` and `activation=`. Appends each term's view to `d`.
Epilogue read_epilogue(Words& words, const EpilogueTarget& target, std::vector<View>& d);
std::string epilogue_text(const Epilogue& epilogue, const EpilogueTarget& target, const std::vector<View>& d);

/// Each operation's reader: a problem for each pass. `line` holds the line's own type and layout, or the defaults.
std::vector<Problem> read_conv(Words& words, const TextDefaults& line);
std::vector<Problem> read_einsum(Words& words, const TextDefaults& line);
std::vector<Problem> read_norm(Words& words, const TextDefaults& line);

}  // namespace convolt
