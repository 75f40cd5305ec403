// The `gemm` family: turns any convolution, GEMM or contraction into tasks, and offers each pipeline's ways to it.
#include <map>
#include <ranges>

#include "families/gemm/bands.hpp"
#include "families/gemm/convolution.hpp"
#include "families/gemm/dimensions.hpp"
#include "families/gemm/pipeline.hpp"
#include "families/gemm/slices.hpp"

namespace convolt {
namespace gemm {
namespace {

/// More workspace than this is taken only when a caller forces it.
constexpr std::size_t most_proposed_workspace = std::size_t{1} << 30;

class GemmFamily : public Family<GemmAlgorithm> {
 public:
  /// All the `tasks` take one algorithm, which is proposed for the first.
  GemmFamily(std::vector<Task> tasks, bool covers_output, const Signature& signature, const Chip& chip)
      : epilogue_(*tasks[0].epilogue),
        tasks_(std::move(tasks)),
        covers_output_(covers_output),
        signature_(signature),
        chip_(chip) {
    for (Task& task : tasks_) task.epilogue = &epilogue_;
  }

  std::vector<GemmAlgorithm> proposals() const override {
    std::vector<Priced> priced;
    const auto consider = [&](const GemmAlgorithm& base) {
      for (const GemmAlgorithm& algorithm : planners(base)[0]->variations(base)) {
        const Estimate cost = broken_rule(signature_, algorithm) ? Estimate{.broken = "refused"} : estimate(algorithm);
        if (!cost.broken && cost.workspace <= most_proposed_workspace) priced.push_back({algorithm, cost});
      }
    };
    // Tiny groups leave nearly all of any tile empty, so for them the family is a last resort that is not worth a
    // search.
    const bool tiny_groups = signature_.operation == Operation::convolution && extent(task_.form.batch) >= 8 &&
                             signature_.group_inputs * signature_.group_outputs <= 16;
    const bool has_hopper = chip_.target.has_wgmma() && task_.form.dtype != DataType::f32 && !tiny_groups;
    for (GemmAlgorithm base : tiny_groups ? std::vector<GemmAlgorithm>(1) : repackings()) {
      const Repacked& moved = slices(base)[0];
      if (moved.broken) continue;
      if (!has_hopper || moved.task.workspace == 0 || task_.size() == 4) {
        base.swapped = runs_along_rows(moved.task.form);
        consider(base);
      }
      base.pipeline = Pipeline::cooperative;
      for (const bool swap : {false, true}) {
        base.swapped = swap;
        if (has_hopper) consider(base);
      }
    }
    std::vector<GemmAlgorithm> kept = shortlist(std::move(priced));
    for (GemmAlgorithm algorithm : task_.line_sums ? kept : std::vector<GemmAlgorithm>()) {
      algorithm.sums_bias = true;
      if (estimate(algorithm).sums_bias) kept.push_back(algorithm);
    }
    return kept;
  }

  Estimate estimate(const GemmAlgorithm& algorithm) const override {
    if (const Rule rule = slices(algorithm)[0].broken) return {.broken = rule};
    Estimate total;
    for (std::size_t index = 0; const Repacked& slice : slices(algorithm)) {
      const Estimate cost = planners(algorithm)[index++]->estimate(algorithm);
      if (cost.broken) return cost;
      total.microseconds += cost.microseconds + slice.microseconds;
      total.workspace = std::max(total.workspace, cost.workspace);
      total.sums_bias = cost.sums_bias;
    }
    return total;
  }

  Program build(const GemmAlgorithm& algorithm) const override {
    Program program;
    for (std::size_t index = 0; const Repacked& slice : slices(algorithm)) {
      for (const Task& copy : slice.before) program.steps.emplace_back(copy_launch(copy));
      planners(algorithm)[index++]->append_to(program, algorithm);
      for (const Task& copy : slice.after) program.steps.emplace_back(copy_launch(copy));
    }
    return program;
  }

 private:
  using Planners = std::vector<std::unique_ptr<Planner>>;
  using Moves = std::tuple<Repack, Repack, bool, int>;

  struct Priced {
    GemmAlgorithm algorithm;
    Estimate cost;
  };

  /// The fastest few of each kind, so that tuning can overrule the cost model; always one with no workspace.
  static std::vector<GemmAlgorithm> shortlist(std::vector<Priced> priced) {
    constexpr std::size_t most = 24;
    constexpr int most_of_a_kind = 3;
    std::ranges::stable_sort(priced, {}, [](const Priced& one) { return one.cost.microseconds; });
    std::map<std::tuple<Pipeline, bool, Gather, Moves>, int> kinds;
    std::vector<GemmAlgorithm> kept;
    bool needs_workspace = true;
    bool has_portable = false;
    for (const auto& [one, cost] : priced) {
      const bool portable = one.pipeline == Pipeline::portable;
      const bool near = kept.size() < most && cost.microseconds < 2 * priced[0].cost.microseconds;
      const int rank = kinds[{one.pipeline, one.swapped, one.gather, moves_of(one)}]++;
      if ((near && rank < most_of_a_kind * (portable ? 2 : 1)) || (needs_workspace && cost.workspace == 0) ||
          (portable && !has_portable)) {
        kept.push_back(one);
        needs_workspace = needs_workspace && cost.workspace > 0;
        has_portable = has_portable || portable;
      }
    }
    return kept;
  }

  /// The major in which whole vectors of an operand can be read where it lies; none if there is no such major.
  Repack native_major(int operand) const {
    const GemmForm& form = task_.form;
    const auto dimensions = Dimensions::of(form, operand);
    for (const Axes* axes : {&form.k, &task_.side(operand)}) {
      for (const FormAxis& axis : *axes) {
        if (!dimensions || axis.steps[operand].offset != 1 || axis.length * task_.size() < 16) continue;
        Dimensions boxed = *dimensions;
        if (boxed.take(std::array{Digit{&axis, axis.length}}, 2, false) || boxed.settle(SIZE_MAX)) continue;
        return axes == &form.k ? Repack::k_major : Repack::mn_major;
      }
    }
    return Repack::none;
  }

  /// Nothing moved; then, unless all is well as it lies, the ways to make A and B both K-major or both MN-major.
  std::vector<GemmAlgorithm> repackings() const {
    const std::array native{native_major(GemmForm::a), native_major(GemmForm::b)};
    const bool transposes = task_.size() == 2 || !chip_.target.has_wgmma() || task_.form.dtype == DataType::f32;
    std::vector<GemmAlgorithm> all(1);
    const auto add = [&](Repack a, Repack b) {
      const GemmAlgorithm algorithm{.repack_a = a, .repack_b = b};
      if (!std::ranges::contains(all, algorithm)) all.push_back(algorithm);
    };
    const auto same_lead = [&] {
      return std::ranges::any_of(
          task_.form.k, [](const FormAxis& axis) { return axis.steps[0].offset == 1 && axis.steps[1].offset == 1; });
    };
    const auto usable = [&](int operand) {
      return native[operand] == Repack::k_major || (native[operand] == Repack::mn_major && transposes);
    };
    const bool clash = native[0] == Repack::k_major && native[1] == Repack::k_major && !same_lead();
    if (!usable(0) || !usable(1) || clash) {
      for (const Repack major : {Repack::k_major, Repack::mn_major}) {
        if (major == Repack::mn_major && !transposes) continue;
        if (usable(0)) add(Repack::none, major);
        if (usable(1)) add(major, Repack::none);
        add(major, major);
      }
      for (const int bands : transposes ? std::vector<int>() : band_choices(task_.form))
        all.push_back({.repack_a = Repack::k_major, .repack_b = Repack::k_major, .bands = bands});
    }
    const GemmForm& form = task_.form;
    const int store_bytes = std::max(vector_bytes(form, GemmForm::e, form.m), vector_bytes(form, GemmForm::e, form.n));
    const auto scatters = [&](int operand) {
      const Axes& side = task_.side(operand);
      return native[operand] == Repack::mn_major && side[0].steps[GemmForm::e].offset == 1 &&
             side[0].steps[operand].offset != 1;
    };
    for (std::size_t index = all.size(); index-- > 0 && (store_bytes < 8 || scatters(0) || scatters(1));) {
      all.emplace_back(all[index]).repack_e = true;
    }
    return all;
  }

  static Moves moves_of(const GemmAlgorithm& algorithm) {
    return {algorithm.repack_a, algorithm.repack_b, algorithm.repack_e, algorithm.bands};
  }

  const std::vector<Repacked>& slices(const GemmAlgorithm& algorithm) const {
    std::vector<Repacked>& found = slices_[moves_of(algorithm)];
    if (!found.empty()) return found;
    for (const Task& task : tasks_) {
      std::vector<Repacked> own = repack_in_slices(task, algorithm, covers_output_, chip_);
      if (own[0].broken) return found = std::move(own);
      found.append_range(std::views::as_rvalue(own));
    }
    return found;
  }

  /// One for each slice.
  const Planners& planners(const GemmAlgorithm& algorithm) const {
    const bool portable = algorithm.pipeline == Pipeline::portable;
    Planners& found = planners_[{moves_of(algorithm), algorithm.swapped, portable, algorithm.general}];
    if (!found.empty()) return found;
    for (const Repacked& slice : slices(algorithm)) {
      Task task = algorithm.swapped ? swapped(slice.task) : slice.task;
      found.push_back(portable ? portable_planner(std::move(task), chip_, algorithm.general)
                               : hopper_planner(std::move(task), chip_));
    }
    return found;
  }

  Epilogue epilogue_;
  std::vector<Task> tasks_;
  const Task& task_ = tasks_[0];
  bool covers_output_;
  const Signature& signature_;
  const Chip& chip_;
  mutable std::map<Moves, std::vector<Repacked>> slices_;
  mutable std::map<std::tuple<Moves, bool, bool, bool>, Planners> planners_;
};

}  // namespace
}  // namespace gemm

template <>
Opened<GemmAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip) {
  if (!chip.target.is_gpu()) return Rule("the target must be a GPU");
  const auto open = [&](std::vector<gemm::Task> tasks, bool covers_output) {
    return std::make_unique<gemm::GemmFamily>(std::move(tasks), covers_output, signature, chip);
  };
  if (const auto* product = std::get_if<GemmProblem>(&problem))
    return open({gemm::make_task(*product, {0, 1, 2})}, false);
  if (const auto* contraction = std::get_if<ContractionProblem>(&problem))
    return open({gemm::make_task(gemm_problem(*contraction), {0, 1, 2})}, true);
  const auto* conv = std::get_if<ConvProblem>(&problem);
  if (conv == nullptr || conv->pass == Pass::backward_bias) return Rule("the problem must be a product of two tensors");
  const LoweredConv lowered = lower(*conv);
  const std::vector<gemm::ConvGemm> products = gemm::as_gemms(lowered);
  std::vector<gemm::Task> tasks;
  for (const auto& [product, operands] : products) tasks.push_back(gemm::make_task(product, operands));
  if (lowered.dbias) tasks[0].line_sums = {GemmForm::a, {*lowered.dbias}};
  return open(std::move(tasks), true);
}

}  // namespace convolt
