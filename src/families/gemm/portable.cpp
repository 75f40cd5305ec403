// The host half of the portable pipeline: vector widths, tiles, cost and launch.
#include <fmt/format.h>

#include "families/gemm/cost.hpp"
#include "families/gemm/pipeline.hpp"

namespace convolt::gemm {
namespace {

using tile::ceil_div;
using tile::Major;
using tile::gemm::LoadShape;
using tile::gemm::PortableShape;

// Fitted as cost.hpp says.
constexpr double launch_microseconds = 4.18;
constexpr double mma_sync_efficiency = 0.607;  // on a chip whose peak needs wgmma
constexpr double vector_efficiency = 0.528;
constexpr double fragment_bytes_per_clock = 119;
constexpr double vector_fragment_weight = 2;
constexpr double loaded_bytes_per_clock = 30.8;
// Clocks that a multiprocessor is kept busy for.
constexpr double access_clocks = 0.198;
constexpr double blocking_access_clocks = 0.033;  // more, for one that is not asynchronous
constexpr double far_access_clocks = 1.01;        // more, for one that shares its sector with no other
constexpr double short_run_clocks = 0.383;
constexpr double step_clocks = 23.3;
constexpr double store_clocks = 0.146;
constexpr double staging_clocks = 0.024;  // of one sum
constexpr double partial_sum_clocks = 0.0897;
constexpr double block_clocks = 2020;
// Clocks that one block waits for.
constexpr double asynchronous_latency = 168;
constexpr double blocking_latency = 571;
constexpr double block_latency = 2450;

class PortablePlanner : public Planner {
 public:
  PortablePlanner(Task task, const Chip& chip, bool general)
      : task_(std::move(task)), chip_(chip), memory_(task_, chip) {
    GemmForm& form = task_.form;
    for (const int operand : {GemmForm::a, GemmForm::b}) drop_idle_bounds(form, operand);
    const bool by_b = least_stride(form.k, GemmForm::b) < least_stride(form.k, GemmForm::a) &&
                      least_stride(form.m, GemmForm::a) < least_stride(form.k, GemmForm::a);
    order_by(form.k, by_b ? GemmForm::b : GemmForm::a);
    order_by(form.m, GemmForm::a);
    order_by(form.n, GemmForm::e);
    for (const int operand : {GemmForm::a, GemmForm::b}) loads_[operand] = load_shape(operand, general);
    share_ = phase_share(task_);
    sides_ = {digits_of(form.m), digits_of(form.n)};
    store_bytes_ = vector_bytes(form, GemmForm::e, form.n);
  }

  std::vector<GemmAlgorithm> variations(const GemmAlgorithm& base) const override {
    std::vector<GemmAlgorithm> all;
    for (const auto& [rows, columns] : {std::pair{128, 128}, {128, 64}, {64, 128}, {64, 64}, {128, 16}, {16, 128}}) {
      const auto wasted = [](int side, const Axes& axes, int least) {
        return side > least && side >= 2 * extent(axes);
      };
      const bool thin = std::min(rows, columns) == 16;
      if (thin ? extent((rows == 16 ? task_.form.m : task_.form.n)) > 32
               : wasted(rows, task_.form.m, 64) || wasted(columns, task_.form.n, 64)) {
        continue;
      }
      GemmAlgorithm algorithm = base;
      algorithm.tile_m = rows;
      algorithm.tile_n = columns;
      algorithm.tile_k = 64 / task_.size();
      algorithm.waves_m = thin ? rows / 16 / 2 + (rows == 16 ? 1 : 0) : 2;
      algorithm.waves_n = 4 / algorithm.waves_m;
      while (rows * columns / threads(algorithm) > most_sums()) algorithm.waves_n *= 2;
      algorithm.stages = chip_.target.vendor == Vendor::nvidia ? 4 : 2;
      const Tiling tiling{{rows, columns}};
      const std::int64_t slots = std::int64_t{chip_.multiprocessors} * std::max(resident(algorithm), 1);
      for (const int splits :
           split_choices(tiling.tiles(task_.form), steps(algorithm), slots, least_splits(task_, chip_))) {
        algorithm.splits = splits;
        all.push_back(algorithm);
      }
    }
    // Many D operands need long tables; this one always fits.
    if (task_.epilogue->terms.size() > 4) {
      GemmAlgorithm& smallest = all.emplace_back(base);
      smallest.tile_m = smallest.tile_n = 32;
    }
    return all;
  }

  Estimate estimate(const GemmAlgorithm& algorithm) const override {
    const int fit = resident(algorithm);
    if (fit == 0) return {.broken = "the stages must fit in shared memory"};
    if (restarts(algorithm) && algorithm.tile_m * algorithm.tile_n > 32 * threads(algorithm))
      return {.broken = "a very long reduction needs splits, or a small tile"};
    const Tiling tiling = tiling_of(algorithm);
    const std::int64_t tiles = tiling.tiles(task_.form);
    const double area = algorithm.tile_m * algorithm.tile_n;

    // Clocks of one multiprocessor for one step of one block.
    const double fma_per_clock =
        chip_.flops_per_microsecond(task_.form.dtype) / 2 / chip_.multiprocessors / chip_.clocks_per_microsecond;
    const bool matrix = has_matrix_cores(chip_.target, task_.form.dtype);
    const double efficiency = !matrix ? vector_efficiency : chip_.target.has_wgmma() ? mma_sync_efficiency : 0.85;
    const double fragments = algorithm.tile_k * task_.size() *
                             (algorithm.tile_m * algorithm.waves_n + algorithm.tile_n * algorithm.waves_m) /
                             fragment_bytes_per_clock * (matrix ? 1 : vector_fragment_weight);
    double loading = 0;
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      const double elements = tiling.tile[operand] * algorithm.tile_k;
      loading += std::max(elements * task_.size() / loaded_bytes_per_clock,
                          elements / loads_[operand].vector * load_clocks(operand));
    }
    const double step =
        soft_max(area * algorithm.tile_k / fma_per_clock / efficiency, fragments + loading + step_clocks);
    const double store = algorithm.splits > 1 ? area * partial_sum_clocks
                                              : area * (staging_clocks + store_clocks * task_.size() / store_bytes_);

    const double count = std::ceil(static_cast<double>(ceil_div(steps(algorithm), algorithm.splits)) * share_);
    const auto blocks = static_cast<double>(ceil_div(tiles * algorithm.splits, chip_.multiprocessors));
    const double step_latency = step + (is_asynchronous() ? asynchronous_latency : blocking_latency);
    const double clocks = soft_max(blocks * (count * step + store + block_clocks),
                                   std::ceil(blocks / fit) * (count * step_latency + store + block_latency));
    const double memory =
        memory_.microseconds(written_runs(task_, {sides_[1], algorithm.tile_n}, {sides_[0], algorithm.tile_m}));
    Estimate estimate{.microseconds = launch_microseconds + soft_max(clocks / chip_.clocks_per_microsecond, memory)};
    if (task_.is_general()) estimate.microseconds *= 3;
    add_sum_cost(estimate, task_, tiling, tiles, chip_);
    return estimate;
  }

  void append_to(Program& program, const GemmAlgorithm& algorithm) const override {
    const Tiling tiling = tiling_of(algorithm);
    const PortableShape shape = shape_of(algorithm);
    ArgumentPack<tile::gemm::PortableArguments> pack;
    pack->space = space_of(task_.form, tiling);
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      pack.bind(pack->operands[operand], task_.addresses[operand]);
      for (std::size_t bound = 0; bound < task_.form.operands[operand].limits.size(); ++bound) {
        if (!moves(task_.side(operand), operand, bound)) add_trim(pack->space, task_, operand, bound);
      }
    }
    bind_output(pack, task_, task_.form.n);
    Kernel kernel = chained_kernel(
        task_, fmt::format("convolt_gemm_portable_{}x{}", algorithm.tile_m, algorithm.tile_n),
        "families/gemm/portable.cuh", "Portable", constant_source("gemm::PortableShape", shape), threads(algorithm));
    constexpr std::int64_t most_blocks = 1 << 22;  // AMD counts a grid's threads in 32 bits
    program.steps.emplace_back(
        pack.launch(std::move(kernel), std::min(pack->space.order.count, most_blocks), shape.shared_bytes()));
    append_sum(program, task_, tiling, chip_);
  }

 private:
  LoadShape load_shape(int operand, bool general) const {
    const GemmForm& form = task_.form;
    const int along_k = vector_bytes(form, operand, form.k);
    const int along_side = vector_bytes(form, operand, task_.side(operand));
    const bool k_major = along_k != along_side
                             ? along_k > along_side
                             : least_stride(form.k, operand) <= least_stride(task_.side(operand), operand);
    const int vector = general ? 1 : std::max(along_k, along_side) / task_.size();
    // Narrow accesses cost far more than judging padding does, so one kernel serves both.
    return {k_major ? Major::k : Major::mn, vector,
            vector * task_.size() < 16 || !form.operands[operand].limits.empty()};
  }

  /// Clocks that one thread's access takes from a multiprocessor, which is more when a wave's accesses lie far apart.
  double load_clocks(int operand) const {
    const Axes& along = loads_[operand].major == Major::k ? task_.form.k : task_.side(operand);
    const double least = access_clocks + (loads_[operand].vector * task_.size() < 4 ? blocking_access_clocks : 0);
    if (along.empty()) return least;
    const auto apart = static_cast<double>(std::abs(along[0].steps[operand].offset) * task_.size());
    const double far = loads_[operand].vector == 1 ? std::min(apart / 32, 1.0) : 0;
    return least + far * far_access_clocks + (along[0].length * task_.size() < 16 ? short_run_clocks : 0);
  }

  bool is_asynchronous() const { return std::min(loads_[0].vector, loads_[1].vector) * task_.size() >= 4; }

  /// Whether loads and fragments leave a thread the registers for 128 sums.
  bool is_light() const {
    return chip_.target.vendor == Vendor::nvidia && has_matrix_cores(chip_.target, task_.form.dtype) &&
           std::min(loads_[0].vector, loads_[1].vector) * task_.size() == 16;
  }

  /// Of a thread. AMD's copies pass through registers, as do the long fragments of the vector units.
  int most_sums() const {
    if (chip_.target.vendor == Vendor::nvidia) return is_light() ? 128 : 64;
    return has_matrix_cores(chip_.target, task_.form.dtype) ? 2048 / chip_.target.wave_size() : 32;
  }

  bool restarts(const GemmAlgorithm& algorithm) const { return algorithm.splits < least_splits(task_, chip_); }

  static Tiling tiling_of(const GemmAlgorithm& algorithm) {
    return {{algorithm.tile_m, algorithm.tile_n}, algorithm.splits};
  }
  int threads(const GemmAlgorithm& algorithm) const {
    return algorithm.waves_m * algorithm.waves_n * chip_.target.wave_size();
  }
  std::int64_t steps(const GemmAlgorithm& algorithm) const { return ceil_div(extent(task_.form.k), algorithm.tile_k); }

  int resident(const GemmAlgorithm& algorithm) const {
    const int registers =
        std::min(algorithm.tile_m * algorithm.tile_n / threads(algorithm) + (is_light() ? 80 : 128), 255);
    return chip_.resident_blocks(threads(algorithm), shape_of(algorithm).shared_bytes(), registers);
  }

  PortableShape shape_of(const GemmAlgorithm& algorithm) const {
    return {
        .dtype = task_.form.dtype,
        .tile = {algorithm.tile_m, algorithm.tile_n},
        .tile_k = algorithm.tile_k,
        .waves = {algorithm.waves_m, algorithm.waves_n},
        .stages = algorithm.stages,
        .wide = is_wide(task_.form, tiling_of(algorithm), chip_),
        .chain_steps = restarts(algorithm) ? static_cast<int>(ceil_div(chip_.longest_chain / 16, algorithm.tile_k)) : 0,
        .loads = {loads_[0], loads_[1]},
        .output = output_shape(task_, algorithm.splits > 1)};
  }

  Task task_;
  const Chip& chip_;
  MemoryCost memory_;
  std::array<Digits, 2> sides_;
  std::array<LoadShape, 2> loads_{};
  int store_bytes_ = 0;
  double share_ = 1;
};

}  // namespace

std::unique_ptr<Planner> portable_planner(Task task, const Chip& chip, bool general) {
  return std::make_unique<PortablePlanner>(std::move(task), chip, general);
}

}  // namespace convolt::gemm
