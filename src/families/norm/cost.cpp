// How long a schedule takes: for each launch, the slowest of memory, instruction issue and waiting for loads.
#include <algorithm>
#include <cmath>

#include "families/norm/schedule.hpp"

namespace convolt::norm {
namespace {

// Fitted to measurements on an H200. Microseconds:
constexpr double launch = 0.39;
constexpr double memory_latency = 0.9;
constexpr double cache_latency = 0.702;
constexpr double fold_latency = 1.6;

constexpr double usable_cache = 0.29;  // of the last level, for data that any multiprocessor may read
constexpr double cache_speedup = 1.06;
constexpr double read_weight = 0.807;  // shares of a plain copy's time
constexpr double write_weight = 1.6;
constexpr double partial_weight = 0.715;
constexpr double run_waste_bytes = 19;
constexpr double tail_share = 0.042;       // of a block's time, that memory idles for at the end
constexpr double cluster_loss = 0.053;     // for each doubling: whole clusters leave multiprocessors idle
constexpr double wide_block_loss = 0.038;  // of 512 threads: fewer blocks hide one another's pauses
constexpr double issue_weight = 0.64;
constexpr double finishing_weight = 0.728;  // of loads that every block of the second pass repeats
constexpr double block_weight = 1.48;

class Model {
 public:
  Model(const Geometry& geometry, const Stage& stage, const Chip& chip)
      : geometry_(geometry), stage_(stage), shape_(stage.shape), chip_(chip) {}

  double microseconds() const {
    const double blocks = static_cast<double>(stage_.blocks);
    const double rounds = std::max(1.0, blocks / (chip_.multiprocessors * stage_.resident_blocks));
    if (stage_.kind == Kind::finish) return launch + finishing(1) * std::max(1.0, blocks / (8 * chip_.multiprocessors));

    const bool first = stage_.kind != Kind::apply;
    const bool second = stage_.kind != Kind::partials && shape_.has(tile::norm_out) && !shape_.frozen;
    const double parts = static_cast<double>(stage_.tiling.owned_parts);
    const double slabs = stage_.tiling.slabs * parts;
    const double kept = stage_.tiling.kept_slabs / slabs;

    const double tensor = static_cast<double>(geometry_.samples.size * geometry_.steps() * geometry_.columns()) *
                          shape_.vector_bytes() / shape_.thread_columns();
    const double inputs = tensor * shape_.inputs();
    const double cached =
        std::min(1.0, usable_cache * static_cast<double>(chip_.cache_bytes) * rounds_in_cache(rounds) / inputs);
    const double reread =
        stage_.kind == Kind::apply && !stage_.uses_partials && !stage_.uses_totals ? 1 : (1 - kept) * (1 - cached);
    const double far = (read_weight * (first + second * reread) * inputs + write_weight * tensor * outputs()) * waste();
    const double near = (first + second * (1 - kept)) * inputs + tensor * outputs() + partial_weight * partial_bytes();
    const double memory = std::max(far, near / cache_speedup) * (1 + tail_share / rounds) / chip_.bytes_per_microsecond;

    const double fixed =
        parts * (first * fold_latency * (stage_.kind == Kind::whole ? 2 : 1) + second * cache_latency) +
        (stage_.tiling.cluster.size > 1) * fold_latency + (std::ceil(strip() / shape_.threads) - 1) * memory_latency +
        (stage_.kind == Kind::apply && stage_.uses_partials ? finishing_weight * finishing(strip_statistics()) : 0);
    const double waiting = rounds * slabs * (first * memory_latency + second * (1 - kept) * memory_latency);
    const double busiest = std::ceil(blocks / chip_.multiprocessors);
    const double issue =
        busiest * (issue_weight * slabs * (first + second) * slab_clocks() + block_weight * parts * block_clocks()) /
        chip_.clocks_per_microsecond;
    const double overlapped =
        std::pow(std::pow(memory, 4) + std::pow(waiting + (rounds - 1) * fixed, 4) + std::pow(issue, 4), 0.25);
    const double loss = cluster_loss * std::log2(stage_.tiling.cluster.size) + wide_block_loss * (shape_.threads > 256);
    return launch + fixed + overlapped * (1 + loss);
  }

 private:
  int outputs() const { return shape_.has(tile::norm_out) + shape_.has(tile::norm_dresidual); }
  double strip() const { return stage_.tiling.lanes * shape_.thread_columns(); }
  double strip_statistics() const { return std::ceil(strip() / static_cast<double>(stage_.folding.span.size)); }
  double rounds_in_cache(double rounds) const { return stage_.kind == Kind::whole ? rounds : 1; }

  double finishing(double statistics) const {
    const double loads = std::ceil(static_cast<double>(stage_.folding.items) / (4 << stage_.folding.team_bits));
    return fold_latency +
           cache_latency * loads * std::ceil(statistics * (1 << stage_.folding.team_bits) / shape_.threads);
  }

  double partial_bytes() const {
    if (!stage_.uses_partials) return 0;
    const double each =
        stage_.kind == Kind::apply ? strip_statistics() * static_cast<double>(stage_.folding.items) / 2 : 2 * strip();
    return static_cast<double>(stage_.blocks) * each * shape_.total_bytes();
  }

  /// Bytes that a block's neighbouring threads touch without a gap.
  double run_bytes() const {
    const int lead = shape_.has(tile::norm_x) ? tile::norm_x : tile::norm_dy;
    const Axis& along = geometry_.across() ? geometry_.column_axes[0] : geometry_.step_axes[0];
    if (along.strides[lead] > 1 || along.size == 1) return size_of(shape_.dtype);
    const double reach = static_cast<double>(stage_.tiling.neighbours.size * shape_.vector);
    const bool joined = geometry_.across() && reach >= static_cast<double>(geometry_.step_axes[0].strides[lead]);
    return joined ? 4096 : std::min(reach, static_cast<double>(along.size)) * size_of(shape_.dtype);
  }
  double waste() const { return 1 + run_waste_bytes / run_bytes(); }

  /// A multiprocessor's clocks for one slab of one block.
  double slab_clocks() const {
    const double lines = std::min(32.0, 32.0 * shape_.vector_bytes() / std::min(run_bytes(), 128.0));
    double clocks = 0;
    for (int role = 0; role < tile::norm_roles; ++role) {
      if (!shape_.has(role)) continue;
      const bool strided = shape_.access[role] == tile::NormAccess::strided;
      const double edges = shape_.ragged ? std::min(1.0, 64.0 / static_cast<double>(geometry_.steps_along(0))) : 0;
      clocks += 2 * lines + 0.5 * shape_.vector + 1.5 + (strided ? 12 : 3 * edges) * shape_.vector;
    }
    return clocks * shape_.unroll * shape_.threads / 32;
  }
  double block_clocks() const { return (40 + 6 * shape_.thread_columns()) * shape_.threads / 32.0; }

  const Geometry& geometry_;
  const Stage& stage_;
  const tile::NormShape& shape_;
  const Chip& chip_;
};

}  // namespace

double microseconds(const Geometry& geometry, const Schedule& schedule, const Chip& chip) {
  double total = 0;
  for (const Stage& stage : schedule.stages) total += Model(geometry, stage, chip).microseconds();
  return total;
}

}  // namespace convolt::norm
