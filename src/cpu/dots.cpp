// Shares a product's outputs among the threads, and makes each as one dot product of the inputs where they lie.
#include "cpu/dots.hpp"

#include <algorithm>
#include <utility>

#include "cpu/box.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

Rule broken_rule(const Product& product) {
  const auto steps = std::ranges::equal_range(product.loops, Role::step, {}, &Loop::role);
  const bool contiguous = steps.size() == 1 && steps.front().strides[a] == 1 && steps.front().strides[b] == 1;
  if (!contiguous || !product.windows.empty() || !product.is_strided() || steps.front().extent == 0)
    return "lanes along steps need one contiguous run of each input";
  return {};
}

/// A task is a run of outputs along their longest loop, for one split of the steps.
class DotsPlan {
 public:
  DotsPlan(Product product, const CpuAlgorithm& algorithm)
      : product_(std::move(product)),
        kernels_(kernels_for(algorithm.instructions)),
        steps_(product_.loops.back().extent),
        splits_(std::min<Index>(algorithm.splits, ceil_div(steps_, stint))) {
    std::vector<Loop>& loops = product_.loops;
    loops.back() = {};
    const auto longest = std::ranges::max_element(loops, {}, &Loop::extent);
    along_ = *longest;
    loops.erase(longest);
    for (const Loop& loop : loops) lines_ *= loop.extent;
    run_ = std::min(along_.extent, std::clamp<Index>(round_up(task_products / steps_, 4), 4, longest_run));
  }

  Estimate estimate(const Chip& chip) const {
    constexpr double per_vector = 2.5;  // cycles, from the second-level cache or beyond
    constexpr double per_output = 5;
    constexpr double per_task = 300;
    const double vectors = real(ceil_div(steps_, kernels_.lanes * splits_));
    const double task = real(run_) * (vectors * per_vector + per_output) + per_task;
    const Index tasks = runs() * splits_;
    const double cycles = real(ceil_div(tasks, chip.multiprocessors)) * task + (tasks > 1 ? waking_cycles : 0);
    return {.microseconds = cycles / chip.clocks_per_microsecond,
            .workspace = splits_ == 1 ? 0 : static_cast<std::size_t>(tasks * run_ * word_bytes)};
  }

  void run(const Bindings& bindings) const {
    const auto partial = [&](Index task) { return static_cast<float*>(bindings.workspace) + task * run_; };
    share_out(runs() * splits_, [&](Tasks& tasks) {
      while (const auto task = tasks.take()) {
        Sums sums = add_up(bindings, *task / splits_, *task % splits_);
        if (splits_ > 1) {
          std::copy_n(sums.begin(), run_, partial(*task));
        } else {
          finish(bindings, *task, sums);
        }
      }
    });
    for (Index index = 0; splits_ > 1 && index < runs(); ++index) {
      Sums sums{};
      for (Index split = 0; split < splits_; ++split)
        std::ranges::transform(std::span(partial(index * splits_ + split), run_), sums, sums.begin(), std::plus{});
      finish(bindings, index, sums);
    }
  }

 private:
  static constexpr Index longest_run = 16 * most_lanes;
  static constexpr Index task_products = 1 << 16;
  static constexpr Index stint = 1 << 14;  // steps in one sum of a lane, which keeps its rounding small
  using Sums = std::array<float, longest_run>;

  Index runs() const { return lines_ * ceil_div(along_.extent, run_); }
  Index outputs(Index run) const { return std::min(run_, along_.extent - run / lines_ * run_); }
  Index element(int slot) const { return size_of(product_.tensors[slot].dtype); }

  /// Neighbouring runs are the same place of different lines, and so share an input.
  std::byte* start(const Bindings& bindings, int slot, Index run) const {
    Index offset = product_.tensors[slot].offset;
    for (const Loop& loop : product_.loops)
      offset += std::exchange(run, run / loop.extent) % loop.extent * loop.strides[slot];
    offset += run * run_ * along_.strides[slot];
    return static_cast<std::byte*>(bindings[{product_.tensors[slot].operand, offset * element(slot)}]);
  }

  Sums add_up(const Bindings& bindings, Index run, Index split) const {
    Sums sums{};
    const Index share = ceil_div(steps_, splits_);
    const Index end = std::min(steps_, (split + 1) * share);
    for (Index step = split * share; step < end; step += stint) {
      kernels_.dots(
          {.inputs = {start(bindings, a, run) + step * element(a), start(bindings, b, run) + step * element(b)},
           .pitches = {along_.strides[a] * element(a), along_.strides[b] * element(b)},
           .format = format_of(product_.tensors[a].dtype),
           .steps = std::min(stint, end - step),
           .outputs = outputs(run),
           .sums = sums.data()});
    }
    return sums;
  }

  void finish(const Bindings& bindings, Index run, Sums& sums) const {
    const auto move = [&](Box::Far far, int slot, Sums& values) {
      Box box(far);
      box.add_between(outputs(run), along_.strides[slot] * element(slot), word_bytes);
      box.copy_between(kernels_, start(bindings, slot, run), format_of(product_.tensors[slot].dtype),
                       reinterpret_cast<std::byte*>(values.data()));
    };
    const Epilogue& epilogue = product_.epilogue;
    kernels_.scale(sums.data(), outputs(run), epilogue.alpha);
    for (int slot = first_d; const Term& term : epilogue.terms) {
      Sums values{};
      move(Box::Far::source, slot++, values);
      kernels_.combine(sums.data(), values.data(), outputs(run), term.combine, term.coefficient);
    }
    kernels_.activate(sums.data(), outputs(run), epilogue.activation);
    move(Box::Far::target, e, sums);
  }

  Product product_;  // its loops are those of the lines
  const Kernels& kernels_;
  Index steps_;
  Index splits_;
  Loop along_;
  Index lines_ = 1;
  Index run_ = 1;
};

}  // namespace

Estimate estimate_dots(const Product& product, const CpuAlgorithm& algorithm, const Chip& chip) {
  if (const Rule rule = broken_rule(product)) return {.broken = rule};
  return DotsPlan(product, algorithm).estimate(chip);
}

HostCall dots_call(const Product& product, const CpuAlgorithm& algorithm) {
  return [plan = DotsPlan(product, algorithm)](const Bindings& bindings) { plan.run(bindings); };
}

}  // namespace convolt::cpu
