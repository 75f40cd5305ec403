// What normalisation adds up, how teams of threads add it up in a fixed order, and the results that come of it.
#pragma once

#include "families/norm/shape.cuh"
#include "tile/isa/shortcuts.cuh"
#include "tile/numeric.cuh"

namespace convolt::tile {

/// Squares are taken about the mean, so a large mean costs the variance nothing.
struct alignas(16) Moments {
  float mean;
  float squares;
  float count;
  float padding;  // so that it moves in one instruction
};

CONVOLT_INLINE Moments merge(const Moments& a, const Moments& b) {
  const float count = a.count + b.count;
  const float share = a.count == 0 ? 1 : b.count * reciprocal(count);
  const float gap = b.mean - a.mean;
  return {fma(gap, share, a.mean), fma(gap * (a.count * share), gap, a.squares + b.squares), count};
}
CONVOLT_INLINE Moments shuffle_xor(const Moments& a, int mask) {
  return {shuffle_xor(a.mean, mask), shuffle_xor(a.squares, mask), shuffle_xor(a.count, mask)};
}

struct alignas(8) GradientSums {
  float plain;
  float by_normalised;
};

CONVOLT_INLINE GradientSums merge(const GradientSums& a, const GradientSums& b) {
  return {a.plain + b.plain, a.by_normalised + b.by_normalised};
}
CONVOLT_INLINE GradientSums shuffle_xor(const GradientSums& a, int mask) {
  return {shuffle_xor(a.plain, mask), shuffle_xor(a.by_normalised, mask)};
}

/// An element of a vector argument. Reading and widening are apart so that several reads can be in flight at once.
struct Pending {
  u32 bits;
  DataType dtype;

  template <class Index>
  static CONVOLT_INLINE Pending read(const NormVectorArgument& vector, Index index, float otherwise) {
    Pending pending{bit_cast<u32>(otherwise), vector.dtype};
    if (vector.data != nullptr && size_of(vector.dtype) == 4)
      pending.bits = load<u32>(static_cast<u32*>(vector.data) + index);
    if (size_of(vector.dtype) == 2) pending.bits = load<u16>(static_cast<u16*>(vector.data) + index);
    return pending;
  }

  CONVOLT_INLINE float value() const {
    if (dtype == DataType::f16) return widen<DataType::f16>(static_cast<u16>(bits));
    return bit_cast<float>(dtype == DataType::bf16 ? bits << 16 : bits);
  }
};

template <class Index>
CONVOLT_INLINE void write(const NormVectorArgument& vector, Index index, float value) {
  if (vector.data == nullptr) return;
  if (size_of(vector.dtype) == 4) return store(static_cast<float*>(vector.data) + index, value);
  const u16 bits = vector.dtype == DataType::f16 ? narrow<DataType::f16>(value) : narrow<DataType::bf16>(value);
  store(static_cast<u16*>(vector.data) + index, bits);
}

template <NormShape shape>
struct NormTotals {
  using Index = If<shape.wide, i64, int>;
  using Total = If<shape.backward, GradientSums, Moments>;
  static_assert(sizeof(Total) == shape.total_bytes());

  static CONVOLT_INLINE Total* in_shared(int offset) { return reinterpret_cast<Total*>(shared_memory() + offset); }

  /// Teams of `1 << team_bits` threads add up `get(output, item)` over items and `put(output, total)`.
  static CONVOLT_INLINE void fold(int outputs, Index items, int team_bits, auto&& get, auto&& put) {
    constexpr int in_flight = 4;
    const int team = 1 << team_bits;
    const int member = thread_index() & (team - 1);
    const int own = thread_index() >> team_bits;
    for (int first = 0; first < outputs; first += shape.threads >> team_bits) {
      const int output = first + own;
      Total total{};
      for (Index item = member; item < items && output < outputs; item += in_flight * team) {
        Total some[in_flight] = {};
        CONVOLT_UNROLL
        for (int next = 0; next < in_flight; ++next) {
          if (item + next * team < items) some[next] = get(output, item + next * team);
        }
        total = merge(total, merge(merge(some[0], some[1]), merge(some[2], some[3])));
      }
      total = merge_lanes(total, min(team, wave_size));
      if (team > wave_size) {
        const int waves = team / wave_size;
        if (member % wave_size == 0) store(in_shared(0) + thread_index() / wave_size, total);
        sync_block();
        total = merge_lanes(load<Total>(in_shared(0) + own * waves + (member & (waves - 1))), waves);
        sync_block();
      }
      if (member == 0 && output < outputs) put(output, total);
    }
  }

  static CONVOLT_INLINE Total merge_lanes(Total total, int lanes) {
    CONVOLT_NO_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) total = merge(total, shuffle_xor(total, mask));
    return total;
  }

  static CONVOLT_INLINE Index parameter_of(const NormArguments& a, Index channel) {
    const Index minor = a.minor.take_digit(channel);
    return minor * static_cast<Index>(a.minor_pitch) + channel;
  }

  static CONVOLT_INLINE Total weigh(const NormArguments& a, const Total& total, Index channel) {
    if constexpr (shape.backward) {
      if (a.folding.weighted) {
        const float scale = Pending::read(a.scale, channel, 1).value();
        return {total.plain * scale, total.by_normalised * scale};
      }
    }
    return total;
  }

  static CONVOLT_INLINE void store_partial(const NormArguments& a, Index sample, Index column, Index split,
                                           const Total& total) {
    const Index in_period = a.period.take_digit(column);
    const i64 index = ((sample * a.period.size + in_period) * a.folding.repeats + column) * a.folding.splits + split;
    store(static_cast<Total*>(a.partials) + index, total);
  }

  /// Finishes `count` statistics from the partial totals of the kernel before.
  static CONVOLT_INLINE void fold_partials(const NormArguments& a, Index sample, Index first, int count, auto&& put) {
    const NormFolding& folding = a.folding;
    const auto get = [&](int output, Index item) {
      const Index inner = folding.statistic_partials.take_digit(item);
      const Index in_sample = (first + output) * static_cast<Index>(folding.statistic_partials.size) + inner;
      const Index index =
          (sample + item) * static_cast<Index>(folding.statistics * folding.statistic_partials.size) + in_sample;
      return weigh(a, load<Total>(static_cast<Total*>(a.partials) + index),
                   folding.channel_partials.quotient(in_sample));
    };
    fold(count, static_cast<Index>(folding.items), folding.team_bits, get, put);
  }

  static CONVOLT_INLINE float inverse_deviation(const NormArguments& a, float variance) {
    return inverse_sqrt(variance + a.epsilon);
  }

  /// Writes what the caller gets of one statistic.
  static CONVOLT_INLINE void publish(const NormArguments& a, Index sample, Index statistic, const Total& total) {
    const Index index = sample * static_cast<Index>(a.folding.statistics) + parameter_of(a, statistic);
    if constexpr (shape.backward) {
      write(a.first_result, index, total.plain);
      write(a.second_result, index, total.by_normalised);
    } else {
      const Pending old_mean = Pending::read(a.running_mean, index, 0);
      const Pending old_variance = Pending::read(a.running_variance, index, 0);
      const float variance = total.squares * a.inverse_count;
      write(a.first_result, index, total.mean);
      write(a.second_result, index, total.count > 0 ? inverse_deviation(a, variance) : 0);
      write(a.running_mean, index, fma(a.momentum, total.mean, (1 - a.momentum) * old_mean.value()));
      write(a.running_variance, index,
            fma(a.momentum, variance * a.unbiasing, (1 - a.momentum) * old_variance.value()));
    }
  }
};

}  // namespace convolt::tile
