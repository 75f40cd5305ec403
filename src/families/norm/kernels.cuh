// The normalisation kernels: one that does everything, and three that share the work when blocks share statistics.
#pragma once

#include "families/norm/part.cuh"
#include "tile/isa/cluster.cuh"

namespace convolt::tile {

/// These kernels are short enough for their first instructions to matter, so each waits as late as it can.
struct NormKernel {
  using Arguments = NormArguments;
  static constexpr bool waits_for_previous_kernel = true;

  /// In this order, so that whatever starts next may read the caller's tensors without waiting.
  static CONVOLT_INLINE void take_turn() {
    wait_for_previous_kernel();
    allow_next_kernel();
  }
};

/// Each block, or each cluster of them, has whole statistics.
template <NormShape shape>
struct NormWhole : NormKernel {
  using Totals = NormTotals<shape>;
  using Part = NormPart<shape, true>;
  using Index = typename Totals::Index;
  using Total = typename Totals::Total;

  static CONVOLT_INLINE void run(const Arguments& a) {
    const NormMemory memory(shape, a.tiling.lanes);
    Total* statistics = Totals::in_shared(memory.statistics);
    Total* const columns = Totals::in_shared(memory.columns);
    const auto parts = static_cast<Index>(a.tiling.owned_parts);

    for (Index owned = 0; owned < parts; ++owned) {
      const Part part(a, block_index(), owned);
      if (owned == 0) take_turn();
      part.add_up();
      part.fold_rows([&](int column, const Total& total) {
        store(columns + column, total);
        if (a.partials != nullptr) Totals::store_partial(a, part.sample, part.first_column + column, part.split, total);
      });
      sync_block();
      const Index span = min<Index>(static_cast<Index>(a.folding.span.size), part.width);
      const auto get = [&](int statistic, Index item) {
        const Index column = statistic * span + item;
        return Totals::weigh(a, load<Total>(columns + column), a.channel_columns.quotient(part.first_column + column));
      };
      Totals::fold(part.statistic_count(), span, a.folding.team_bits, get, [&](int statistic, const Total& total) {
        store(statistics + statistic, owned == 0 ? total : merge(load<Total>(statistics + statistic), total));
      });
      sync_block();
    }

    const Part first(a, block_index());
    if constexpr (target.has_tma()) {
      if (const auto blocks = static_cast<int>(a.tiling.cluster.size); blocks > 1) {
        sync_cluster();
        const auto get = [&](int statistic, Index rank) {
          return load_from_block<Total>(static_cast<int>(rank), statistics + statistic);
        };
        Totals::fold(first.statistic_count(), blocks, 0, get,
                     [&](int statistic, const Total& total) { store(columns + statistic, total); });
        statistics = columns;
        sync_cluster();
      }
    }

    if constexpr (shape.has(norm_out) && !shape.frozen) {
      for (Index owned = parts - 1; owned >= 0; --owned) {
        const Part part(a, block_index(), owned);
        part.write_results([&] {
          if (owned < parts - 1) {
            sync_block();
            part.read_terms();
          }
          part.amend_terms(statistics);
        });
      }
    }

    if (first.split > 0) return;
    for (int statistic = thread_index(); statistic < first.statistic_count(); statistic += shape.threads) {
      Totals::publish(a, first.sample, first.first_statistic() + statistic, load<Total>(statistics + statistic));
    }
  }
};

/// The first pass: a partial total for each column of each part.
template <NormShape shape>
struct NormPartials : NormKernel {
  static CONVOLT_INLINE void run(const Arguments& a) {
    const NormPart<shape, false> part(a, block_index());
    take_turn();
    part.add_up();
    if (a.partials == nullptr) return;
    part.fold_rows([&](int column, const auto& total) {
      NormTotals<shape>::store_partial(a, part.sample, part.first_column + column, part.split, total);
    });
  }
};

/// Partial totals to statistics: for the second pass if there is one, else for the caller.
template <NormShape shape>
struct NormFinish : NormKernel {
  using Totals = NormTotals<shape>;
  using Index = typename Totals::Index;
  using Total = typename Totals::Total;

  static CONVOLT_INLINE void run(const Arguments& a) {
    allow_next_kernel();
    int sample = block_index();
    const int teams = shape.threads >> a.folding.team_bits;
    const Index first = Index{a.tiling.strips.take_digit(sample)} * teams;
    const auto count = static_cast<int>(min<i64>(teams, a.folding.statistics - first));
    wait_for_previous_kernel();
    Totals::fold_partials(a, sample, first, count, [&](int output, const Total& total) {
      if (a.totals == nullptr) return Totals::publish(a, sample, first + output, total);
      store(static_cast<Total*>(a.totals) + (sample * a.folding.statistics + first + output), total);
    });
  }
};

/// The second pass, from partial totals, from finished ones, or from the running statistics alone.
template <NormShape shape>
struct NormApply : NormKernel {
  using Totals = NormTotals<shape>;
  using Total = typename Totals::Total;

  static CONVOLT_INLINE void run(const Arguments& a) {
    const NormPart<shape, false> part(a, block_count() - 1 - block_index());
    const auto first = part.first_statistic();
    Total* totals = static_cast<Total*>(a.totals);
    if (totals != nullptr) totals += part.sample * a.folding.statistics + first;
    if (a.partials != nullptr) totals = Totals::in_shared(NormMemory(shape, a.tiling.lanes).statistics);

    if (!a.inputs_ready) take_turn();
    part.write_results([&] {
      part.read_terms();
      if (a.inputs_ready) take_turn();
      if (a.partials != nullptr) {
        Totals::fold_partials(a, part.sample, first, part.statistic_count(),
                              [&](int statistic, const Total& total) { store(totals + statistic, total); });
        sync_block();
      }
      if (totals != nullptr) part.amend_terms(totals);
    });

    // A statistic is published by one of the first blocks to run, whose strip holds its first column.
    if (totals == nullptr || part.split != a.tiling.splits.size - 1) return;
    for (int statistic = thread_index(); statistic < part.statistic_count(); statistic += shape.threads) {
      if ((first + statistic) * a.folding.span.size < part.first_column) continue;
      Totals::publish(a, part.sample, first + statistic, load<Total>(totals + statistic));
    }
  }
};

}  // namespace convolt::tile
