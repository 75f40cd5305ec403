// Reads and prints numbers, names, views and epilogues.
#include "problem/words.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "problem/checks.hpp"
#include "problem/conv.hpp"

namespace convolt {
namespace {

template <class Number>
Number parse_number(std::string_view key, std::string_view text, std::string_view kind) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::result_out_of_range) refuse("{}: is {}, which overflows 64 bits", key, text);
  if (error != std::errc() || end != text.data() + text.size()) refuse("{}: is `{}`, but must be {}", key, text, kind);
  return value;
}

/// A bias and a scale vary by channel; a residual and a gate by element. A scale and a gate multiply.
enum class TermKind { bias, scale, residual, gate };
constexpr auto enumerators(TermKind) { return spelled("bias", "scale", "residual", "gate"); }

View usual_view(TermKind kind, const EpilogueTarget& target) {
  if (kind == TermKind::bias || kind == TermKind::scale) return along_axis(target.output.sizes, target.channel_axis);
  return {target.output.sizes, target.output.strides};
}

bool same_strides(const View& first, const View& second) {
  if (first.count() == 0) return true;
  for (std::size_t axis = 0; axis < first.sizes.size(); ++axis) {
    if (first.sizes[axis] > 1 && first.strides[axis] != second.strides[axis]) return false;
  }
  return true;
}

std::vector<std::string_view> split_options(std::string_view key, std::string_view text, std::string_view form) {
  auto parts = split(text, ":");
  if (parts.empty() || parts.size() > 3) refuse("{}: has `{}`, but the form is {}", key, text, form);
  return parts;
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return lower;
}

std::int64_t parse_integer(std::string_view key, std::string_view text) {
  return parse_number<std::int64_t>(key, text, "a whole number");
}

double parse_real(std::string_view key, std::string_view text) { return parse_number<double>(key, text, "a number"); }

Dims parse_dims(std::string_view key, std::string_view text) {
  constexpr std::string_view times = "×";
  Dims dims;
  for (std::string_view rest = text;;) {
    const std::size_t end = std::min(rest.find_first_of("xX,"), rest.find(times));
    const std::string_view piece = rest.substr(0, end);
    if (piece.empty()) refuse("{}: is `{}`, but must be whole numbers such as 3 or 3x3", key, text);
    // Nobody pads an extent with zeros, so this is a thousands separator, and not two extents.
    if (piece.size() == 3 && piece[0] == '0') refuse("{}: is `{}`, but a number must be plain digits", key, text);
    dims.push_back(parse_integer(key, piece));
    if (end == std::string_view::npos) return dims;
    rest.remove_prefix(end + (rest.substr(end).starts_with(times) ? times.size() : 1));
  }
}

std::size_t parse_choice(std::string_view key, std::string_view text, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, lower_case(text));
  if (found == choices.end()) refuse("{}: is `{}`, but must be one of {}", key, text, fmt::join(choices, ", "));
  return found - choices.begin();
}

Words::Words(std::string_view line) {
  for (const std::string_view word : split(line)) {
    if (first_.empty()) {
      first_ = lower_case(word);
      continue;
    }
    const std::size_t equals = word.find('=');
    if (equals == 0 || equals >= word.size() - 1) refuse("`{}`: must be key=value, with no space inside", word);
    std::string key = lower_case(word.substr(0, equals));
    if (std::ranges::contains(pairs_, key, &decltype(pairs_)::value_type::first)) refuse("{}: is given twice", key);
    pairs_.emplace_back(std::move(key), word.substr(equals + 1));
  }
}

std::optional<std::string> Words::find(std::string_view key) {
  if (!std::ranges::contains(asked_, key)) asked_.emplace_back(key);
  for (const auto& [name, value] : pairs_) {
    if (name == key) return value;
  }
  return std::nullopt;
}

std::string Words::text(std::string_view key) {
  const auto value = find(key);
  if (!value) refuse("{}: is missing, but `{}` needs it", key, first_);
  return *value;
}

std::int64_t Words::integer(std::string_view key, std::optional<std::int64_t> otherwise) {
  return otherwise && !find(key) ? *otherwise : parse_integer(key, text(key));
}

double Words::real(std::string_view key, double otherwise) {
  return find(key) ? parse_real(key, text(key)) : otherwise;
}

bool Words::flag(std::string_view key, bool otherwise) {
  const auto value = find(key);
  return value ? parse_choice(key, *value, spelled("0", "1")) == 1 : otherwise;
}

Dims Words::dims(std::string_view key, std::optional<Dims> otherwise) {
  return otherwise && !find(key) ? *std::move(otherwise) : parse_dims(key, text(key));
}

View Words::view(std::string_view name, View usual) {
  usual.strides = dims(fmt::format("{}_strides", name), usual.strides);
  const std::int64_t alignment = integer(fmt::format("{}_align", name), usual.alignment);
  usual.alignment = static_cast<int>(std::clamp<std::int64_t>(alignment, INT32_MIN, INT32_MAX));
  return usual;
}

void Words::finish() const {
  for (const auto& [key, value] : pairs_) {
    if (std::ranges::contains(asked_, key)) continue;
    refuse("{}: is an unknown key; `{}` takes {}", key, first_, fmt::join(asked_, ", "));
  }
}

std::string view_text(std::string_view name, const View& view, const View& usual) {
  std::string text;
  if (!same_strides(view, usual)) text += fmt::format(" {}_strides={}", name, dims_text(view.strides));
  if (view.alignment < 16) text += fmt::format(" {}_align={}", name, view.alignment);
  return text;
}

ActivationFunction read_activation(Words& words) {
  const std::string text = words.find("activation").value_or("identity");
  const auto parts = split_options("activation", text, "NAME, leaky_relu:SLOPE or clamp:LOW:HIGH");
  ActivationFunction activation{.kind = parse_name<Activation>("activation", parts[0])};
  const std::size_t numbers = activation.kind == Activation::clamp ? 2 : activation.kind == Activation::leaky_relu;
  if (parts.size() != 1 + numbers) {
    refuse("activation: is `{}`, but {} takes {} numbers after colons", text, parts[0], numbers);
  }
  if (numbers > 0) activation.low = static_cast<float>(parse_real("activation", parts[1]));
  if (numbers > 1) activation.high = static_cast<float>(parse_real("activation", parts[2]));
  return activation;
}

std::string activation_text(const ActivationFunction& activation) {
  switch (activation.kind) {
    case Activation::identity: return "";
    case Activation::leaky_relu: return fmt::format(" activation=leaky_relu:{}", activation.low);
    case Activation::clamp: return fmt::format(" activation=clamp:{}:{}", activation.low, activation.high);
    default: return fmt::format(" activation={}", name_of(activation.kind));
  }
}

Epilogue read_epilogue(Words& words, const EpilogueTarget& target, std::vector<View>& d) {
  Epilogue epilogue{.alpha = static_cast<float>(words.real("alpha", 1)), .activation = read_activation(words)};
  const std::string terms = words.find("terms").value_or("");
  for (const std::string_view term : split(terms, ",")) {
    const auto parts = split_options("terms", term, "KIND[:DTYPE[:COEFFICIENT]]");
    const auto kind = parse_name<TermKind>("terms", parts[0]);
    epilogue.terms.push_back(
        {.combine = kind == TermKind::bias || kind == TermKind::residual ? Combine::add : Combine::multiply,
         .dtype = parts.size() > 1 ? parse_name<DataType>("terms", parts[1]) : storage_of(target.dtype),
         .coefficient = parts.size() > 2 ? static_cast<float>(parse_real("terms", parts[2])) : 1});
    d.push_back(words.view(fmt::format("d{}", d.size()), usual_view(kind, target)));
  }
  return epilogue;
}

std::string epilogue_text(const Epilogue& epilogue, const EpilogueTarget& target, const std::vector<View>& d) {
  std::string text = epilogue.alpha == 1 ? "" : fmt::format(" alpha={}", epilogue.alpha);
  std::string views;
  for (std::size_t index = 0; index < d.size(); ++index) {
    const Term& term = epilogue.terms[index];
    const bool by_channel = same_strides(d[index], usual_view(TermKind::bias, target));
    const TermKind kind = term.combine == Combine::add ? (by_channel ? TermKind::bias : TermKind::residual)
                                                       : (by_channel ? TermKind::scale : TermKind::gate);
    text += fmt::format("{}{}", index == 0 ? " terms=" : ",", name_of(kind));
    if (storage_of(term.dtype) != storage_of(target.dtype) || term.coefficient != 1) {
      text += fmt::format(":{}", name_of(term.dtype));
    }
    if (term.coefficient != 1) text += fmt::format(":{}", term.coefficient);
    views += view_text(fmt::format("d{}", index), d[index], usual_view(kind, target));
  }
  return text + activation_text(epilogue.activation) + views;
}

}  // namespace convolt
