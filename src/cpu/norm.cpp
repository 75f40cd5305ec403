// Shares a normalisation's blocks among the threads, and turns each block's sums into statistics and coefficients.
#include "cpu/norm.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/aligned.hpp"
#include "cpu/box.hpp"
#include "cpu/sheets.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {
namespace {

/// A task is a block of channels, in a run of slices. Either the threads share the tasks, or each task's parts.
struct NormSchedule {
  LoweredNorm norm;
  const Kernels* kernels;
  Sheets sheets;
  Index width = 1;  // channels of one statistic
  Index block = 1;  // channels
  Index runs = 1;
  Index parts = 1;
  bool streams = false;

  Index blocks() const { return ceil_div(norm.channels, block); }
  bool per_activation() const { return norm.mode == NormMode::per_activation; }
  /// Runs of slices that add to the same parameters' gradients.
  Index gradient_copies() const { return norm.dscale || norm.dbias ? per_activation() ? 1 : runs : 0; }
};

struct Gradients {
  double scale = 0;
  double bias = 0;
};

/// Moves `count` elements, `stride` apart from `first` on, between a vector operand and f32.
void move(const Kernels& kernels, const Bindings& bindings, Box::Far far, const NormVector& vector, Index first,
          Index stride, Index count, float* values) {
  if (!vector) return;
  const Index bytes = size_of(vector.dtype);
  Box box(far);
  box.add_between(count, stride * bytes, word_bytes);
  box.copy_between(kernels, static_cast<std::byte*>(bindings[{vector.operand, first * bytes}]), format_of(vector.dtype),
                   reinterpret_cast<std::byte*>(values));
}

class NormWorker {
 public:
  NormWorker(const NormSchedule& schedule, const Bindings& bindings, std::span<Gradients> gradients)
      : schedule_(schedule),
        norm_(schedule.norm),
        bindings_(bindings),
        gradients_(gradients),
        room_(round_up(schedule.block, schedule.kernels->lanes) + schedule.kernels->lanes),
        floats_(arrays * room_),
        totals_(2 * schedule.parts * room_),
        elements_(static_cast<double>(schedule.sheets.elements())) {}

  void run(Index task) {
    const Index run = task / schedule_.blocks();
    const Index slices = schedule_.sheets.slices();
    block_.first = task % schedule_.blocks() * schedule_.block;
    block_.channels = std::min(schedule_.block, norm_.channels - block_.first);
    for (block_.slice = slices * run / schedule_.runs; block_.slice < slices * (run + 1) / schedule_.runs;
         ++block_.slice) {
      std::fill_n(array(scale), block_.channels, 1.0F);
      move_parameters(norm_.scale, scale);
      move_parameters(norm_.bias, bias);
      norm_.pass == NormPass::train ? measure() : read_statistics();
      spread_statistics();
      if (is_backward(norm_.pass)) go_back(schedule_.per_activation() ? 0 : run);
      if (norm_.y || norm_.dx || norm_.dresidual)
        each_part([&](Index part) { walk(schedule_.kernels->normalise, ~0U, part); });
    }
  }

 private:
  /// By channel. `running`, and at first `mean` and `inverse`, are by statistic.
  enum Array { scale, bias, mean, inverse, gain, slope, offset, running, arrays };

  float* array(Array which) { return floats_.data() + which * room_; }
  double* sums(Index part = 0) { return totals_.data() + 2 * part * room_; }
  double* products(Index part = 0) { return sums(part) + room_; }
  Index statistics() const { return block_.channels / schedule_.width; }
  double count() const { return elements_ * static_cast<double>(schedule_.width); }

  Index parameter_stride() const { return schedule_.per_activation() ? norm_.pixels() : 1; }
  Index first_parameter() const {
    return block_.first * parameter_stride() + (schedule_.per_activation() ? block_.slice : 0);
  }

  void move_parameters(const NormVector& vector, Array which) {
    move(*schedule_.kernels, bindings_, Box::Far::source, vector, first_parameter(), parameter_stride(),
         block_.channels, array(which));
  }

  void move_statistics(Box::Far far, const NormVector& vector, Array which) {
    const Index first = norm_.mode == NormMode::group ? block_.slice * norm_.groups + block_.first / schedule_.width
                                                      : first_parameter();
    move(*schedule_.kernels, bindings_, far, vector, first, parameter_stride(), statistics(), array(which));
  }

  void each_part(auto&& act) const {
    share_out(schedule_.parts, [&](Tasks& parts) {
      while (const auto part = parts.take()) act(*part);
    });
  }

  void walk(void (*kernel)(const Sheet&), unsigned tensors, Index part) {
    const bool sloped = norm_.pass == NormPass::backward;
    const bool measures = tensors == 1U << Sheet::x;
    const bool adds_up = kernel == schedule_.kernels->add_up;
    const Sheet sheet{.streams = schedule_.streams && !adds_up,
                      .activation = measures ? ActivationFunction{} : norm_.activation,
                      .mean = array(mean),
                      .gain = array(gain),
                      .bias = array(bias),
                      .slope = sloped ? array(slope) : nullptr,
                      .offset = sloped ? array(offset) : nullptr,
                      .sums = adds_up ? sums(part) : nullptr,
                      .products = adds_up ? products(part) : nullptr};
    schedule_.sheets.walk(kernel, sheet, tensors, bindings_, block_, part, schedule_.parts);
  }

  void add_up(unsigned tensors) {
    std::ranges::fill(totals_, 0);
    each_part([&](Index part) { walk(schedule_.kernels->add_up, tensors, part); });
    for (Index part = 1; part < schedule_.parts; ++part)
      std::transform(sums(), sums(1), sums(part), sums(), std::plus{});
  }

  /// Sums about each channel's first element. False if that lies so far out that the variance has lost bits; `mean`
  /// then holds a better place to sum about.
  bool add_up_moments() {
    constexpr double deviations = 8;
    add_up(1U << Sheet::x);
    const double share = 1 / elements_;
    bool sound = true;
    for (Index channel = 0; channel < block_.channels; ++channel) {
      const double shift = sums()[channel] * share;
      const double variance = products()[channel] * share - shift * shift;
      sound = sound && !(shift * shift > deviations * deviations * variance);
      sums()[channel] = array(mean)[channel] + shift;
      products()[channel] = variance < 0 ? 0 : variance;
      array(mean)[channel] = static_cast<float>(sums()[channel]);
    }
    return sound;
  }

  /// Leaves the mean and the variance of each statistic in `sums` and `products`.
  void pool_channels() {
    const Index width = schedule_.width;
    for (Index statistic = 0; width > 1 && statistic < statistics(); ++statistic) {
      const std::span means(sums() + statistic * width, width);
      double shift = 0;
      for (const double one : means) shift += one - means[0];
      const double pooled = means[0] + shift / static_cast<double>(width);
      double variance = 0;
      for (Index index = 0; index < width; ++index) {
        variance += products()[statistic * width + index] + (means[index] - pooled) * (means[index] - pooled);
      }
      sums()[statistic] = pooled;
      products()[statistic] = variance / static_cast<double>(width);
      array(mean)[statistic] = static_cast<float>(pooled);
    }
  }

  float inverse_of(double variance) const { return 1 / std::sqrt(static_cast<float>(variance + norm_.epsilon)); }

  void update(const NormVector& vector, const double* values, double factor) {
    if (!vector) return;
    move_statistics(Box::Far::source, vector, running);
    for (Index index = 0; index < statistics(); ++index) {
      float& value = array(running)[index];
      value = static_cast<float>((1 - norm_.momentum) * value + norm_.momentum * factor * values[index]);
    }
    move_statistics(Box::Far::target, vector, running);
  }

  void measure() {
    if (elements_ > 0) {
      schedule_.sheets.read_firsts(bindings_, block_, array(mean));
      if (!add_up_moments()) add_up_moments();
      pool_channels();
      for (Index index = 0; index < statistics(); ++index) array(inverse)[index] = inverse_of(products()[index]);
      update(norm_.running_mean, sums(), 1);
      update(norm_.running_variance, products(), count() > 1 ? count() / (count() - 1) : 1);
    }
    move_statistics(Box::Far::target, norm_.mean, mean);
    move_statistics(Box::Far::target, norm_.inverse_deviation, inverse);
  }

  void read_statistics() {
    const bool saved = norm_.pass == NormPass::backward;
    move_statistics(Box::Far::source, saved ? norm_.mean : norm_.running_mean, mean);
    move_statistics(Box::Far::source, saved ? norm_.inverse_deviation : norm_.running_variance, inverse);
    if (saved || !norm_.running_variance) return;
    for (float& value : std::span(array(inverse), statistics())) value = inverse_of(value);
  }

  void spread_statistics() {
    for (Index statistic = statistics(); schedule_.width > 1 && statistic-- > 0;) {
      for (float* values : {array(mean), array(inverse)}) {
        std::fill_n(values + statistic * schedule_.width, schedule_.width, float{values[statistic]});
      }
    }
    std::transform(array(scale), array(scale) + block_.channels, array(inverse), array(gain), std::multiplies{});
  }

  void go_back(Index copy) {
    const bool sloped = norm_.pass == NormPass::backward && norm_.dx;
    if (elements_ == 0 || (gradients_.empty() && !sloped)) return;
    add_up(1U << Sheet::x | 1U << Sheet::dy | 1U << Sheet::residual);
    for (Index channel = 0; channel < block_.channels && !gradients_.empty(); ++channel) {
      Gradients& total = gradients_[copy * norm_.parameters() + first_parameter() + channel * parameter_stride()];
      total.scale += products()[channel] * array(inverse)[channel];
      total.bias += sums()[channel];
    }
    const double share = -1 / count();
    for (Index first = 0; sloped && first < block_.channels; first += schedule_.width) {
      double sum = 0;
      double product = 0;
      for (Index channel = first; channel < first + schedule_.width; ++channel) {
        sum += sums()[channel] * array(gain)[channel];
        product += products()[channel] * array(gain)[channel];
      }
      const double inverse_deviation = array(inverse)[first];
      std::fill_n(array(offset) + first, schedule_.width, static_cast<float>(sum * share));
      std::fill_n(array(slope) + first, schedule_.width,
                  static_cast<float>(product * share * inverse_deviation * inverse_deviation));
    }
  }

  const NormSchedule& schedule_;
  const LoweredNorm& norm_;
  const Bindings& bindings_;
  std::span<Gradients> gradients_;
  Index room_;  // of each array
  AlignedVector<float> floats_;
  AlignedVector<double> totals_;
  double elements_;
  NormBlock block_;
};

void run(const NormSchedule& schedule, const Bindings& bindings) {
  const LoweredNorm& norm = schedule.norm;
  const Index parameters = norm.parameters();
  std::vector<Gradients> gradients(schedule.gradient_copies() * parameters);
  const Index count = schedule.runs * schedule.blocks();
  if (schedule.parts == 1) {
    share_out(count, [&](Tasks& tasks) {
      NormWorker worker(schedule, bindings, gradients);
      while (const auto task = tasks.take()) worker.run(*task);
    });
  } else {
    NormWorker worker(schedule, bindings, gradients);
    for (Index task = 0; task < count; ++task) worker.run(task);
  }

  for (const auto& [vector, field] :
       {std::pair(norm.dscale, &Gradients::scale), std::pair(norm.dbias, &Gradients::bias)}) {
    if (!vector) continue;
    std::vector<float> values(parameters);
    for (Index index = 0; index < parameters; ++index) {
      double total = 0;
      for (Index at = index; at < std::ssize(gradients); at += parameters) total += gradients[at].*field;
      values[index] = static_cast<float>(total);
    }
    move(*schedule.kernels, bindings, Box::Far::target, vector, 0, 1, parameters, values.data());
  }
}

}  // namespace

HostCall normalisation(const LoweredNorm& norm, const CpuAlgorithm& algorithm, const Chip& chip) {
  const Kernels& kernels = kernels_for(algorithm.instructions);
  NormSchedule schedule{norm, &kernels, Sheets(norm, kernels)};
  if (norm.mode == NormMode::group) schedule.width = std::max<Index>(norm.channels / norm.groups, 1);

  // A block stays in the cache between the two passes, unless that would make its pieces too short to stream.
  constexpr Index least_share = 32 << 10;  // bytes that are worth waking a thread for
  const Index channel_bytes = std::max<Index>(schedule.sheets.elements(), 1) * size_of(norm.dtype);
  const Index shares = std::clamp<Index>(norm.count() * size_of(norm.dtype) / least_share, 1, chip.multiprocessors);
  schedule.runs = std::min(schedule.sheets.slices(), shares);
  const Index tensors = norm.dy ? 3 : 2;
  const Index fitting = Index{algorithm.block_kib} * 1024 / tensors / channel_bytes;
  const Index shared = ceil_div(norm.channels, schedule.runs == shares ? 1 : shares);
  const Index most = std::max(std::min(fitting, shared), schedule.sheets.channels_to_stream());
  const Index blocks = std::max<Index>(ceil_div(norm.channels, most), 1);
  const Index even = std::max<Index>(ceil_div(norm.channels, blocks), 1);
  schedule.block =
      round_up(round_up(even, blocks > 1 ? schedule.sheets.channels_in_whole_vectors() : 1), schedule.width);

  const Index tasks = schedule.sheets.slices() * schedule.blocks();
  if (5 * tasks < 4 * round_up(tasks, shares)) schedule.parts = shares;
  schedule.streams = (norm.y || norm.dx) && tensors * norm.count() * size_of(norm.dtype) > chip.cache_bytes;
  return [schedule](const Bindings& bindings) { run(schedule, bindings); };
}

}  // namespace convolt::cpu
