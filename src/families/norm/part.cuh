// A block's two passes over one part: adding it up, and writing its results.
#pragma once

#include "families/norm/totals.cuh"
#include "families/norm/walk.cuh"
#include "tile/epilogue.cuh"

namespace convolt::tile {

/// The gradient before an activation whose input was `z`. At a kink it is PyTorch's.
template <Activation kind>
CONVOLT_INLINE float pull_back(float dy, float z, float low, float high) {
  switch (kind) {
    case Activation::identity: break;
    case Activation::relu: return z <= 0 ? 0 : dy;
    case Activation::leaky_relu: return z > 0 ? dy : dy * low;
    case Activation::clamp: return z <= low || z >= high ? 0 : dy;
    case Activation::sigmoid: return dy * sigmoid(z) * (1 - sigmoid(z));
    case Activation::tanh: return dy * (1 - tanh(z) * tanh(z));
    case Activation::silu: return dy * sigmoid(z) * (1 + z * (1 - sigmoid(z)));
    case Activation::gelu: return dy * (0.5F * (1 + erf(z * 0.70710678F)) + z * 0.39894228F * exp(-0.5F * z * z));
    case Activation::hard_swish: return z <= -3 ? 0 : z >= 3 ? dy : dy * (z * (1.0F / 3) + 0.5F);
  }
  return dy;
}

/// `keeps` says that slabs may stay in shared memory between the passes.
template <NormShape shape, bool keeps>
class NormPart : public NormWalker<shape> {
  using Walk = NormWalker<shape>;
  using Totals = NormTotals<shape>;
  using Index = typename Walk::Index;
  using Total = typename Totals::Total;
  using Step = typename Walk::Step;
  using Slab = typename Walk::Slab;
  using Values = typename Walk::Values;
  static constexpr int columns = shape.thread_columns();
  using Columns = Vector<float, columns>;

 public:
  CONVOLT_INLINE NormPart(const NormArguments& a, int block, Index owned = 0)
      : Walk(a, block, owned), a_(a), memory_(shape, a.tiling.lanes) {}

  /// The statistics that the strip touches.
  CONVOLT_INLINE Index first_statistic() const { return a_.folding.span.quotient(this->first_column); }
  CONVOLT_INLINE int statistic_count() const {
    const Index end = min<Index>(this->first_column + this->width, static_cast<Index>(a_.period.size));
    return static_cast<int>(a_.folding.span.quotient(end - 1) - first_statistic()) + 1;
  }

  /// Starts each column's terms from the caller's vectors. The thread that writes a column's also amends them.
  CONVOLT_INLINE void read_terms() const {
    for (int column = thread_index(); column < this->width; column += shape.threads) {
      const Index channel = a_.channel_columns.quotient(in_period(column));
      const Index parameter = Totals::parameter_of(a_, channel);
      const Index statistic = this->sample * static_cast<Index>(a_.groups) + a_.group_channels.quotient(parameter);
      const Pending mean = Pending::read(a_.given_mean, statistic, 0);
      const Pending spread = Pending::read(a_.given_spread, statistic, 1);
      const Pending scale = Pending::read(a_.scale, parameter, 1);
      const Pending bias = Pending::read(a_.bias, parameter, 0);
      const float inverse = a_.variance_given ? Totals::inverse_deviation(a_, spread.value()) : spread.value();
      store(term(NormTerm::mean, column), mean.value());
      store(term(NormTerm::inverse_deviation, column), inverse);
      store(term(NormTerm::slope, column), scale.value() * inverse);
      store(term(NormTerm::shift, column), bias.value());
    }
  }

  /// Completes the terms from the totals of the strip's statistics.
  CONVOLT_INLINE void amend_terms(const Total* totals) const {
    for (int column = thread_index(); column < this->width; column += shape.threads) {
      const Total total = load<Total>(totals + (a_.folding.span.quotient(in_period(column)) - first_statistic()));
      const float slope = load<float>(term(NormTerm::slope, column));
      if constexpr (shape.backward) {
        const float inverse = load<float>(term(NormTerm::inverse_deviation, column));
        const float share = -a_.inverse_count * (a_.folding.weighted ? inverse : slope);
        store(term(NormTerm::drift, column), share * inverse * total.by_normalised);
        store(term(NormTerm::offset, column), share * total.plain);
      } else {
        store(term(NormTerm::mean, column), total.mean);
        store(term(NormTerm::slope, column), slope * Totals::inverse_deviation(a_, total.squares * a_.inverse_count));
      }
    }
  }

  /// The first pass. It leaves each thread's totals in shared memory, and writes the tensors that need no sum.
  CONVOLT_INLINE void add_up() const {
    Columns first{};
    Columns second{};
    if constexpr (shape.backward) {
      add_up_gradients(first, second);
    } else {
      add_up_moments(first, second);
    }
    CONVOLT_UNROLL
    for (int column = 0; column < columns; ++column) {
      store(thread_totals() + column * shape.threads + thread_index(), Vector<float, 2>{first[column], second[column]});
    }
    sync_block();
  }

  /// Follows `add_up`. Calls `put(column, total)` for each column of the strip.
  CONVOLT_INLINE void fold_rows(auto&& put) const {
    const NormTiling& tiling = a_.tiling;
    // Outputs go lane by lane, as the totals lie, so that their reads meet no bank conflict.
    const auto take_lane = [&](int& output) { return shape.across ? tiling.neighbours.take_digit(output) : output; };
    const auto get = [&](int output, Index row) -> Total {
      const int lane = take_lane(output);
      const int thread = static_cast<int>(shape.across ? row * tiling.lanes + lane : lane * tiling.rows + row);
      const auto pair = load<Vector<float, 2>>(thread_totals() + (shape.across ? output * shape.threads : 0) + thread);
      if constexpr (shape.backward) {
        return {pair[0], pair[1]};
      } else {
        return {pair[0], pair[1], load<float>(thread_counts() + thread)};
      }
    };
    Totals::fold(tiling.lanes * columns, tiling.rows, tiling.team_bits, get, [&](int output, const Total& total) {
      const int lane = take_lane(output);
      const int column = shape.across ? lane * columns + output : lane;
      if (column < this->width) put(column, total);
    });
  }

  /// The second pass. `prepare()` completes the terms.
  CONVOLT_INLINE void write_results(auto&& prepare) const {
    Terms terms;
    Columns drift{};
    Columns offset{};
    const auto begin = [&] {
      prepare();
      sync_block();
      terms = own_terms();
      if constexpr (shape.backward) {
        drift = own(NormTerm::drift);
        offset = own(NormTerm::offset);
      }
    };
    this->template walk<Sweep::second, keeps>(kept(), begin, [&](const Slab& slab) {
      for_steps(slab, [&](const Step& step) {
        const Values centred = centre(step, terms);
        Values results = shape.backward ? gradient(step, centred, terms) : sum(step, centred, terms);
        for_elements([&](int element, int column) {
          float& value = results[element];
          value = shape.backward ? fma(terms.slope[column], value, fma(drift[column], centred[element], offset[column]))
                                 : activate<shape.activation>(value, a_.low, a_.high);
        });
        this->template write<norm_out>(step, results);
      });
    });
  }

 private:
  struct Terms {
    Columns mean, slope, shift;
  };

  static CONVOLT_INLINE void for_steps(const Slab& slab, auto&& body) {
    CONVOLT_UNROLL
    for (int step = 0; step < shape.unroll; ++step) {
      if (slab[step].present) body(slab[step]);
    }
  }
  static CONVOLT_INLINE void for_elements(auto&& body) {
    CONVOLT_UNROLL
    for (int element = 0; element < shape.vector; ++element) body(element, element % columns);
  }

  CONVOLT_INLINE Index in_period(int column) const {
    Index whole = this->first_column + column;
    return a_.period.take_digit(whole);
  }

  CONVOLT_INLINE u8* kept() const { return shared_memory() + memory_.kept; }
  CONVOLT_INLINE float* thread_counts() const { return reinterpret_cast<float*>(shared_memory() + memory_.counts); }
  CONVOLT_INLINE Vector<float, 2>* thread_totals() const {
    return reinterpret_cast<Vector<float, 2>*>(shared_memory() + memory_.threads);
  }
  CONVOLT_INLINE float* term(NormTerm which, int column) const {
    return reinterpret_cast<float*>(shared_memory() + memory_.terms) +
           (static_cast<int>(which) * a_.tiling.lanes * columns + column);
  }
  CONVOLT_INLINE Columns own(NormTerm which) const {
    return load<Columns>(term(which, this->is_active() ? this->lane * columns : 0));
  }
  CONVOLT_INLINE Terms own_terms() const { return {own(NormTerm::mean), own(NormTerm::slope), own(NormTerm::shift)}; }

  static CONVOLT_INLINE Values centre(const Step& step, const Terms& terms) {
    Values values = step.template values<norm_x>();
    for_elements([&](int element, int column) { values[element] -= terms.mean[column]; });
    return values;
  }

  /// The activation's input. Both directions compute it alike, so they agree on which side of a kink it is.
  static CONVOLT_INLINE Values sum(const Step& step, const Values& centred, const Terms& terms) {
    Values values = step.template values<norm_residual>();
    for_elements([&](int element, int column) {
      const float normalised = fma(centred[element], terms.slope[column], terms.shift[column]);
      values[element] = shape.has(norm_residual) ? normalised + values[element] : normalised;
    });
    return values;
  }

  CONVOLT_INLINE Values gradient(const Step& step, const Values& centred, const Terms& terms) const {
    const Values z = sum(step, centred, terms);
    Values values = step.template values<norm_dy>();
    for_elements([&](int element, int) {
      values[element] = pull_back<shape.activation>(values[element], z[element], a_.low, a_.high);
    });
    return values;
  }

  /// Welford's method, a slab at a time: deviations are from the mean so far, which at first is one of the elements.
  CONVOLT_INLINE void add_up_moments(Columns& mean, Columns& squares) const {
    float count = 0;
    const auto begin = [&] {
      if constexpr (keeps) read_terms();
    };
    this->template walk<Sweep::first, keeps>(kept(), begin, [&](const Slab& slab) {
      if (!slab[0].present) return;
      const auto start_from = [&](const Step& step) {
        const Values x = step.template values<norm_x>();
        for_elements(
            [&](int element, int column) { mean[column] = this->holds(step, element) ? x[element] : mean[column]; });
      };
      if (count == 0) shape.ragged ? for_steps(slab, start_from) : start_from(slab[0]);
      Columns deviations{};
      for_steps(slab, [&](const Step& step) {
        const Values x = step.template values<norm_x>();
        for_elements([&](int element, int column) {
          const float deviation = this->holds(step, element) ? x[element] - mean[column] : 0;
          deviations[column] += deviation;
          squares[column] = fma(deviation, deviation, squares[column]);
        });
        count += this->elements_held(step);
      });
      const float share = reciprocal(max(count, 1.0F));
      CONVOLT_UNROLL
      for (int column = 0; column < columns; ++column) {
        const float shift = deviations[column] * share;
        mean[column] += shift;
        squares[column] = fma(-shift, deviations[column], squares[column]);
      }
    });
    store(thread_counts() + thread_index(), count);
  }

  CONVOLT_INLINE void add_up_gradients(Columns& plain, Columns& by_normalised) const {
    Terms terms;
    const auto begin = [&] {
      read_terms();
      sync_block();
      terms = own_terms();
    };
    this->template walk<Sweep::first, keeps>(kept(), begin, [&](const Slab& slab) {
      for_steps(slab, [&](const Step& step) {
        const Values centred = centre(step, terms);
        Values values = gradient(step, centred, terms);
        for_elements([&](int element, int column) {
          if (!this->holds(step, element)) return;
          plain[column] += values[element];
          if constexpr (shape.has(norm_x))
            by_normalised[column] = fma(values[element], centred[element], by_normalised[column]);
        });
        if constexpr (shape.has(norm_dresidual)) this->template write<norm_dresidual>(step, values);
        if constexpr (shape.frozen && shape.has(norm_out)) {
          for_elements([&](int element, int column) { values[element] *= terms.slope[column]; });
          this->template write<norm_out>(step, values);
        }
      });
    });
    const Columns inverse = own(NormTerm::inverse_deviation);
    CONVOLT_UNROLL
    for (int column = 0; column < columns; ++column) by_normalised[column] *= inverse[column];
  }

  const NormArguments& a_;
  NormMemory memory_;
};

}  // namespace convolt::tile
