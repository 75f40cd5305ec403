// Offers the CPU's algorithms to the selector.
#include "families/family.hpp"

#include <algorithm>

#include "cpu/dots.hpp"
#include "cpu/norm.hpp"
#include "cpu/schedule.hpp"
#include "cpu/stencil.hpp"

namespace convolt {
namespace cpu {
namespace {

/// The newest instructions, with blocks that leave some of the second-level cache for what streams through it.
CpuAlgorithm usual_algorithm(const Chip& chip) {
  return {.instructions = best_instruction_set(),
          .block_kib = std::clamp(chip.shared_per_multiprocessor / 1024 * 5 / 8, 128, 1024)};
}

constexpr double phased_weight = 1.3;  // each product reads all of dy, and writes parts of the same lines of dx
constexpr Rule lacks_instructions = "the processor must have the instructions";

class NormFamily final : public Family<CpuAlgorithm> {
 public:
  NormFamily(const LoweredNorm& norm, const Chip& chip) : chip_(chip), norm_(norm) {}

  std::vector<CpuAlgorithm> proposals() const override { return {usual_algorithm(chip_)}; }

  Estimate estimate(const CpuAlgorithm& algorithm) const override {
    if (algorithm.instructions > best_instruction_set()) return {.broken = lacks_instructions};
    return {.microseconds =
                3.0 * static_cast<double>(norm_.count() * size_of(norm_.dtype)) / chip_.bytes_per_microsecond};
  }

  Program build(const CpuAlgorithm& algorithm) const override { return {{normalisation(norm_, algorithm, chip_)}}; }

 private:
  const Chip& chip_;
  LoweredNorm norm_;
};

class ProductFamily final : public Family<CpuAlgorithm> {
 public:
  ProductFamily(const Problem& problem, const Chip& chip) : chip_(chip), product_(product_of(problem)) {
    if (const auto* conv = std::get_if<ConvProblem>(&problem)) conv_ = lower(*conv);
    if (conv_) phased_ = phased_products(*conv_);
  }

  std::vector<CpuAlgorithm> proposals() const override {
    std::vector<CpuAlgorithm> all;
    CpuAlgorithm algorithm = usual_algorithm(chip_);
    const Index lanes = kernels_for(algorithm.instructions).lanes;
    const auto offer = [&](Lanes along, bool swapped) {
      algorithm.lanes = along;
      algorithm.swapped = swapped;
      for (const int splits : split_counts()) {
        algorithm.splits = splits;
        all.push_back(algorithm);
      }
    };
    offer(Lanes::columns, false);
    if (can_swap()) offer(Lanes::columns, true);
    if (product_.extent(Role::group) > 1) offer(Lanes::groups, false);
    if (product_.extent(Role::row) > 1 && product_.extent(Role::column) < 4 * lanes) offer(Lanes::rows, false);
    if (std::min(product_.extent(Role::row), product_.extent(Role::column)) <= 4) offer(Lanes::steps, false);
    if (!phased_.empty()) all.emplace_back(usual_algorithm(chip_)).phased = true;
    if (conv_ && conv_->group_inputs * conv_->group_outputs == 1) all.push_back(direct_algorithm());
    return all;
  }

  Estimate estimate(const CpuAlgorithm& algorithm) const override {
    if (algorithm.instructions > best_instruction_set()) return {.broken = lacks_instructions};
    if (algorithm.direct)
      return conv_ ? estimate_stencil(*conv_, algorithm, chip_) : Estimate{.broken = "only a convolution is direct"};
    if (algorithm.lanes == Lanes::steps) return estimate_dots(product_, algorithm, chip_);
    if (algorithm.swapped && (algorithm.phased || !can_swap()))
      return {.broken = "a padded or overlapping input cannot be swapped"};
    if (algorithm.phased && phased_.empty()) return {.broken = "only a long, uneven backward stride is phased"};
    Estimate total;
    for (const Schedule& found : schedules_for(algorithm)) {
      total.microseconds += (algorithm.phased ? phased_weight : 1) * found.cycles / chip_.clocks_per_microsecond;
      total.workspace = std::max(total.workspace, found.workspace());
    }
    return total;
  }

  Program build(const CpuAlgorithm& algorithm) const override {
    if (algorithm.direct) return {{stencil_call(*conv_, algorithm)}};
    if (algorithm.lanes == Lanes::steps) return {{dots_call(product_, algorithm)}};
    Program program;
    for (const Schedule& found : schedules_for(algorithm))
      program.steps.emplace_back(HostCall([found](const Bindings& bindings) { run(found, bindings); }));
    return program;
  }

 private:
  bool can_swap() const { return product_.windows.empty(); }

  /// A weight gradient's splits give each thread some, and keep the f32 sums short.
  CpuAlgorithm direct_algorithm() const {
    constexpr Index split_pixels = 16 << 10;
    CpuAlgorithm algorithm = usual_algorithm(chip_);
    algorithm.lanes = Lanes::groups;
    algorithm.direct = true;
    if (conv_->pass != Pass::backward_weights) return algorithm;
    const Index splits = round_up(conv_->batch * conv_->output_pixels() / split_pixels + 1, chip_.multiprocessors);
    algorithm.splits = static_cast<int>(std::min<Index>(splits, 1024));
    return algorithm;
  }

  /// Splitting pays when the reduction is long beside what the threads could otherwise share.
  std::vector<int> split_counts() const {
    std::vector<int> counts{1};
    if (product_.extent(Role::step) < 256 || product_.extent(Role::step) < product_.extent(Role::row)) return counts;
    for (int splits = std::min(chip_.multiprocessors, 1024); splits > 1; splits /= 4) counts.push_back(splits);
    return counts;
  }

  const std::vector<Schedule>& schedules_for(const CpuAlgorithm& algorithm) const {
    for (const auto& [searched, found] : schedules_) {
      if (searched == algorithm) return found;
    }
    std::vector<Schedule> found;
    for (const Product& product : algorithm.phased ? std::span(phased_) : std::span(&product_, 1))
      found.push_back(schedule(algorithm.swapped ? swapped(product) : product, algorithm, chip_));
    return schedules_.emplace_back(algorithm, std::move(found)).second;
  }

  const Chip& chip_;
  Product product_;
  std::optional<LoweredConv> conv_;
  std::vector<Product> phased_;
  mutable std::vector<std::pair<CpuAlgorithm, std::vector<Schedule>>> schedules_;
};

}  // namespace
}  // namespace cpu

template <>
Opened<CpuAlgorithm> open_family<CpuAlgorithm>(const Problem& problem, const Signature& /*signature*/,
                                               const Chip& chip) {
  if (chip.target.is_gpu()) return Rule("the device must be the CPU");
  if (const auto* norm = std::get_if<NormProblem>(&problem))
    return std::make_unique<cpu::NormFamily>(lower(*norm), chip);
  if (const auto* conv = std::get_if<ConvProblem>(&problem); conv != nullptr && conv->pass == Pass::backward_bias) {
    return std::make_unique<cpu::NormFamily>(lower_bias_gradient(*conv), chip);
  }
  return std::make_unique<cpu::ProductFamily>(problem, chip);
}

}  // namespace convolt
