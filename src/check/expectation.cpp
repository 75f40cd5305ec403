// Picks the outputs to look at, evaluates them, and compares what a device wrote.
#include "check/expectation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string_view>

#include "check/elements.hpp"
#include "check/inputs.hpp"
#include "runtime/parallel.hpp"

namespace convolt {
namespace {

constexpr std::int64_t runs = 32;  // of neighbouring outputs, where there are too many to read all
constexpr std::int64_t run_length = 1024;
constexpr std::int64_t fewest_evaluated = 16;  // besides the corners
constexpr double cost_of_visit = 200;          // in multiplications
constexpr std::int64_t widest_gap = 1 << 14;   // elements; samples further apart are read back separately

/// `wanted` indices under `count`, or all of them: the first, the last, and a random run in each stretch between.
std::vector<std::int64_t> spread(std::int64_t count, std::int64_t wanted, std::int64_t stretches,
                                 std::mt19937_64& random) {
  if (wanted >= count) stretches = 1;
  const std::int64_t length = std::min(wanted, count) / stretches;
  std::vector<std::int64_t> indices;
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    std::int64_t start = stretch * (count / stretches);
    if (stretch > 0) start += static_cast<std::int64_t>(random() % (count / stretches - length + 1));
    if (stretch == stretches - 1) start = count - length;
    for (std::int64_t step = 0; step < length; ++step) indices.push_back(start + step);
  }
  return indices;
}

std::vector<std::byte> encoded(const reference::Input& input, DataType dtype) {
  std::vector<std::byte> bytes(input.values.size() * size_of(dtype));
  for (std::size_t index = 0; index < input.values.size(); ++index) {
    const std::uint32_t bits = encode(dtype, input.values[index]);
    std::memcpy(&bytes[index * size_of(dtype)], &bits, size_of(dtype));
  }
  return bytes;
}

std::uint32_t bits_at(const std::vector<std::byte>& bytes, std::int64_t index, DataType dtype) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &bytes[index * size_of(dtype) % bytes.size()], size_of(dtype));
  return bits;
}

bool is_right(float got, reference::Expected expected, DataType dtype) {
  if (std::isnan(expected.value)) return std::isnan(got);
  // Whether an infinity stays one can depend on the order of operations, as it does in a running mean.
  if (std::isinf(expected.value) && !std::isfinite(expected.slack)) return !std::isfinite(got);
  return got >= round_to(dtype, expected.value - expected.slack) &&
         got <= round_to(dtype, expected.value + expected.slack);
}

double share_of_allowed(float got, reference::Expected expected, DataType dtype) {
  if (!std::isfinite(got) || !std::isfinite(expected.value) || got == expected.value) return 0;
  const double rounding = dtype == DataType::bf16 ? 0x1p-8 : dtype == DataType::f16 ? 0x1p-11 : 0x1p-24;
  const double smallest_normal = dtype == DataType::f16 ? 0x1p-14 : 0x1p-126;
  return std::abs(got - expected.value) /
         (expected.slack + rounding * std::max(std::abs(expected.value), smallest_normal));
}

/// The first wrong output, and the box that holds them all: that usually points at the tile or the edge at fault.
class Mistakes {
 public:
  void add(const Dims& at, std::string_view name, float got, const std::string& expected) {
    if (count_++ == 0) {
      first_ = fmt::format("{}[{}] is {}, but should be {}", name, fmt::join(at, ","), got, expected);
      low_ = high_ = at;
    }
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      low_[axis] = std::min(low_[axis], at[axis]);
      high_[axis] = std::max(high_[axis], at[axis]);
    }
  }

  std::string text(std::size_t seen) const {
    if (count_ == 0) return "";
    return fmt::format("{}; {} of {} are wrong, within [{}] to [{}]", first_, count_, seen, fmt::join(low_, ","),
                       fmt::join(high_, ","));
  }

 private:
  std::int64_t count_ = 0;
  std::string first_;
  Dims low_;
  Dims high_;
};

}  // namespace

Expectation::Expectation(const Problem& problem, const CheckOptions& options)
    : operands_(convolt::operands(problem)),
      homes_(homes_of(operands_, options.in_place)),
      finite_(options.non_finite < 0) {
  const reference::Inputs inputs = make_inputs(problem, homes_, options);
  const auto definition = std::visit(
      [&](const auto& one) { return reference::define(one, inputs, options.data == Data::integer); }, problem);
  for (int operand = 0; operand < std::ssize(operands_); ++operand) {
    patterns_.push_back(encoded(inputs[operand], operands_[operand].dtype));
    if (operands_[operand].access != Access::read && operands_[operand].view.count() > 0) {
      outputs_.push_back(sample(operand, *definition, options));
    }
  }
}

Expectation::Output Expectation::sample(int operand, const reference::Definition& definition,
                                        const CheckOptions& options) const {
  Output output{.operand = operand, .space = definition.space(operand, operands_[operand].view)};
  const MemoryOrder order(output.space);
  const std::int64_t count = output.space.count();
  if (count == 0) return output;
  const double cost = definition.cost(operand) + cost_of_visit;
  const auto affordable =
      static_cast<std::int64_t>(std::clamp<double>(options.effort / cost, fewest_evaluated, 0x1p40));

  std::mt19937_64 random(options.seed);
  const auto seen = spread(count, std::max(affordable, runs * run_length), runs, random);
  std::vector<std::int64_t> evaluated = order.corners();
  for (const std::int64_t which : spread(std::ssize(seen), affordable, affordable, random)) {
    evaluated.push_back(seen[which]);
  }
  output.complete = std::ssize(seen) == count;

  std::vector<Sample>& samples = output.samples;
  for (const std::int64_t index : evaluated) samples.push_back({.index = index, .evaluated = true});
  for (const std::int64_t index : seen) samples.push_back({.index = index});
  std::ranges::stable_sort(samples, {}, &Sample::index);
  samples.erase(std::ranges::unique(samples, {}, &Sample::index).begin(), samples.end());

  const auto pieces = static_cast<std::size_t>(std::min(cost / 1e6, 1.0) * static_cast<double>(evaluated.size())) + 1;
  parallel_for(pieces, [&](std::size_t piece) {
    for (std::size_t which = samples.size() * piece / pieces; which < samples.size() * (piece + 1) / pieces; ++which) {
      Sample& one = samples[which];
      const Dims at = order.coordinates(one.index);
      one.offset = definition.offset(operand, at, reference::offset_of(output.space, at));
      if (one.evaluated && one.offset >= 0) one.expected = definition.evaluate(operand, at);
    }
  });
  std::erase_if(samples, [](const Sample& one) { return one.offset < 0; });
  std::ranges::stable_sort(samples, {}, &Sample::offset);
  return output;
}

Verdict Expectation::judge(const Reader& read) const {
  Verdict verdict;
  for (const Output& output : outputs_) {
    if (verdict.ok()) judge(output, read, verdict);
  }
  return verdict;
}

void Expectation::judge(const Output& output, const Reader& read, Verdict& verdict) const {
  const auto& [name, access, dtype, view, may_be] = operands_[output.operand];
  const MemoryOrder order(output.space);
  Mistakes mistakes;
  std::vector<std::byte> window;
  for (auto sample = output.samples.begin(); sample != output.samples.end();) {
    const auto far_apart = [](const Sample& one, const Sample& next) { return next.offset - one.offset > widest_gap; };
    const auto last = std::min(std::adjacent_find(sample, output.samples.end(), far_apart), output.samples.end() - 1);
    const std::int64_t start = sample->offset;
    window.resize((last->offset + 1 - start) * size_of(dtype));
    read(output.operand, start * size_of(dtype), window);

    for (std::int64_t gap = start; sample <= last; gap = sample++->offset + 1) {
      for (; output.complete && gap < sample->offset && verdict.ok(); ++gap) {
        if (bits_at(window, gap - start, dtype) == bits_at(patterns_[output.operand], gap, dtype)) continue;
        verdict.fault = fmt::format("{} was written at offset {}, in a gap between its elements", name, gap);
      }
      const std::uint32_t bits = bits_at(window, sample->offset - start, dtype);
      const float got = decode(dtype, bits);
      const bool poisoned = bits == encode(dtype, poison);
      verdict.digest = (verdict.digest ^ bits) * 0x100000001b3U;
      if (sample->evaluated) {
        ++verdict.compared;
        verdict.error = std::max(verdict.error, share_of_allowed(got, sample->expected, dtype));
      }
      if (!poisoned && (sample->evaluated ? is_right(got, sample->expected, dtype) : !finite_ || !std::isnan(got)))
        continue;
      mistakes.add(order.coordinates(sample->index), name, got,
                   (sample->evaluated ? fmt::format("{:.8g}", sample->expected.value) : "a number") +
                       (poisoned ? " (it was not written, or came from memory outside the inputs)" : ""));
    }
  }
  if (verdict.ok()) verdict.fault = mistakes.text(output.samples.size());
}

}  // namespace convolt
