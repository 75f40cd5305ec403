// The host half of the Hopper pipeline: which tiles to try, how shared memory is divided, and what it all costs.
#include "families/gemm/cost.hpp"
#include "families/gemm/hopper_launch.hpp"
#include "families/gemm/pipeline.hpp"

namespace convolt::gemm {
namespace {

using tile::ceil_div;
using tile::Major;
using tile::gemm::Feed;
using tile::gemm::HopperShape;
using tile::gemm::Input;

struct TileChoice {
  Pipeline pipeline;
  int rows;
  std::array<int, 9> columns;
};

constexpr std::array tile_choices{
    TileChoice{Pipeline::cooperative, 128, {32, 64, 96, 128, 144, 160, 192, 224, 256}},
    TileChoice{Pipeline::cooperative, 256, {64, 96, 128, 144, 160, 192}},
    TileChoice{Pipeline::ping_pong, 64, {32, 64, 128, 192, 224, 256}},
    TileChoice{Pipeline::ping_pong, 128, {32, 48, 64, 96, 128, 144, 160, 192}},
    TileChoice{Pipeline::ping_pong, 256, {32, 48, 64}},
};

// Fitted as cost.hpp says.
constexpr double launch_microseconds = 2.15;
constexpr double filling_microseconds = 0.396;  // more, for a launch that takes every multiprocessor
constexpr double crowding_weight = 0.246;       // on the loads' time, when every multiprocessor is loading
constexpr double product_weight = 0.866;        // to the chip's sustained rate
constexpr double shared_read_weight = 1.4;      // to 128 bytes a clock
constexpr double loaded_bytes_per_clock = 149;
constexpr double line_bytes = 224;  // that each line of a box costs beyond its own
constexpr double im2col_weight = 0.977;
constexpr double shallow_ring_loss = 0.138;  // with two stages
// Clocks.
constexpr double step_clocks = 8.45;
constexpr double shortest_step = 277;
constexpr double burst_clocks = 454;     // of a loader
constexpr double copy_clocks = 85.7;     // of a loader
constexpr double placing_clocks = 1980;  // of a loader, for each tile
constexpr double tile_clocks = 1170;
constexpr double epilogue_clocks = 68.3;
constexpr double turn_clocks = 680;        // from the end of a ping-pong warpgroup's tile to the start of its next
constexpr double staging_clocks = 0.0461;  // for a byte
constexpr double drain_clocks = 0.458;     // for a thread's store
constexpr double term_clocks = 0.08;       // for an element of each D
constexpr double partial_sum_clocks = 0.059;
constexpr double straggler_weight = 1.02;  // of the steps that the longest tile has over the average
constexpr double lone_warpgroup_weight = 1.53;

// Not fitted: twice the time that shared memory takes to deliver a block of lines, and the window families' last
// kernel.
constexpr double summed_block_clocks = 32;
constexpr double line_sums_microseconds = 1.23;

/// What the cost of a launch depends on.
struct Load {
  std::int64_t tiles;
  double steps;           // of a tile that skips none
  double share;           // of those, what the average tile takes
  double step_bytes;      // that come from the L2 cache
  double sending_clocks;  // of the busier loader, for each step
  double summing_clocks;  // for each step
  bool by_copy_engine;    // whether it makes the stores
  Runs written;
};

class HopperPlanner : public Planner {
 public:
  HopperPlanner(Task task, const Chip& chip)
      : task_(std::move(task)), layouts_(task_), chip_(chip), phase_share_(phase_share(task_)), memory_(task_, chip) {
    const int along_rows = vector_bytes(task_.form, GemmForm::e, task_.form.m);
    const int along_columns = vector_bytes(task_.form, GemmForm::e, task_.form.n);
    transposed_ = along_rows != along_columns ? along_rows > along_columns : runs_along_rows(task_.form);
    store_bytes_ = std::max(along_rows, along_columns);
  }

  std::vector<GemmAlgorithm> variations(const GemmAlgorithm& base) const override {
    std::vector<GemmAlgorithm> all;
    if (layouts_.broken()) return all;
    const std::size_t windows = layouts_.windows().size();
    for (const auto& [gather, possible] : {std::pair{Gather::box, true},
                                           {Gather::im2col, layouts_.windowed() >= 0},
                                           {Gather::strip, windows >= 1},
                                           {Gather::patch, windows >= 2 && !pixels_along_k()}}) {
      if (!possible) continue;
      GemmAlgorithm algorithm = base;
      algorithm.gather = gather;
      std::ranges::copy(promising_tiles(algorithm), std::back_inserter(all));
    }
    return all;
  }

  Estimate estimate(const GemmAlgorithm& algorithm) const override {
    HopperPlan plan;
    if (const Rule rule = make_plan(plan, algorithm)) return {.broken = rule};
    const HopperLayout& layout = plan.layout;
    const Reach rows{layout.sides[0].digits, HopperShape::block_rows};
    const Reach columns{layout.sides[1].digits, plan.shape.unit_columns()};
    Load load{.tiles = plan.tiles(task_.form),
              .steps = static_cast<double>(extent(layout.k_steps)),
              .share = layout.share * phase_share_,
              .by_copy_engine = plan.stores.has_value(),
              .written = transposed_ ? written_runs(task_, rows, columns) : written_runs(task_, columns, rows)};
    const bool sums_lines = plan.shape.summed != Input::none;
    if (sums_lines) {
      load.share = 1;
      load.summing_clocks = summed_block_clocks * plan.shape.summed_blocks() * plan.shape.depth * algorithm.tile_m /
                            plan.shape.rows() / static_cast<double>(plan.sharers());
    }
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      const Feed& feed = layout.feeds[operand];
      const double width = static_cast<double>(layout.inputs[operand].list[0].box) * task_.size();
      const auto served = static_cast<double>(operand == layout.held ? layout.taps : 1);
      load.step_bytes += feed.pieces.divisor * feed.piece_bytes * (1 + line_bytes / width) *
                         (operand == layout.im2col ? im2col_weight : 1) / served;
      load.sending_clocks =
          std::max(load.sending_clocks, (burst_clocks / feed.burst + copy_clocks * feed.pieces.divisor) / served);
    }
    Estimate estimate = cost(algorithm, load);
    const int ahead = std::min(layout.feeds[0].stages.divisor, layout.feeds[1].stages.divisor) - 1;
    if (layout.held < 0) estimate.microseconds *= 1 + shallow_ring_loss / (ahead * ahead * ahead);
    if (sums_lines) {
      estimate.microseconds += line_sums_microseconds;
      estimate.workspace += plan.line_sums_bytes(task_);
      estimate.sums_bias = true;
    }
    return estimate;
  }

  void append_to(Program& program, const GemmAlgorithm& algorithm) const override {
    HopperPlan plan;
    make_plan(plan, algorithm);
    append_hopper(program, task_, plan, estimate(algorithm).workspace, chip_);
  }

 private:
  bool pixels_along_k() const { return layouts_.windowed() >= 0 && layouts_.major(layouts_.windowed()) == Major::mn; }

  /// The step that wastes least at the end of the contiguous axis of k; a long one has fewer barriers.
  int step_length(const GemmAlgorithm& algorithm) const {
    const int atom = 32 / task_.size();
    if (layouts_.lead_k() == nullptr)
      return algorithm.tile_m + algorithm.tile_n <= 192 ||
                     (algorithm.gather == Gather::strip && algorithm.tile_m * algorithm.tile_n <= 128 * 192)
                 ? 8 * atom
                 : 4 * atom;
    return atom * std::ranges::min({4, 3, 2, 1}, {}, [&](int atoms) {
             return static_cast<double>(tile::round_up(layouts_.lead_k()->length, atoms * atom)) * (1 + 0.5 / atoms);
           });
  }

  /// The tiles and splits that are fastest by a cost that takes no account of boxes.
  std::vector<GemmAlgorithm> promising_tiles(GemmAlgorithm algorithm) const {
    std::vector<std::pair<double, GemmAlgorithm>> ranked;
    const bool halo = algorithm.gather == Gather::strip || algorithm.gather == Gather::patch;
    for (const TileChoice& choice : tile_choices) {
      for (const int columns : choice.columns) {
        // Only a side that is a multiple of such a width is worth another kernel.
        if (columns == 0 || (columns % 32 != 0 && extent(task_.form.n) % columns != 0)) continue;
        algorithm.pipeline = choice.pipeline;
        algorithm.tile_m = choice.rows;
        algorithm.tile_n = columns;
        algorithm.tile_k = step_length(algorithm);
        std::array<double, 2> lines{static_cast<double>(choice.rows), static_cast<double>(columns)};
        if (halo) lines[layouts_.windowed()] *= algorithm.gather == Gather::strip ? 0.4 : 0.16;
        const std::int64_t steps = ceil_div(extent(task_.form.k), algorithm.tile_k);
        const Load load{.tiles = Tiling{{choice.rows, columns}}.tiles(task_.form),
                        .steps = static_cast<double>(steps),
                        .share = phase_share_,
                        .step_bytes = (lines[0] + lines[1]) * (algorithm.tile_k * task_.size() + line_bytes),
                        .sending_clocks = copy_clocks,
                        .by_copy_engine = store_bytes_ == 16,
                        .written = {.bytes = 128}};
        for (const int splits : split_choices(load.tiles, steps, chip_.multiprocessors, least_splits(task_, chip_))) {
          algorithm.splits = splits;
          ranked.emplace_back(cost(algorithm, load).microseconds, algorithm);
        }
      }
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<double, GemmAlgorithm>::first);
    constexpr std::size_t kept = 10;
    std::vector<GemmAlgorithm> best;
    for (const auto& [microseconds, one] : ranked) {
      const bool first_whole = one.splits == 1 && !std::ranges::contains(best, 1, &GemmAlgorithm::splits);
      if (best.size() < kept || first_whole) best.push_back(one);
    }
    return best;
  }

  /// Clocks that a tile's epilogue keeps its warpgroups from multiplying.
  double store_clocks(const GemmAlgorithm& algorithm, const Load& load) const {
    const double area = algorithm.tile_m * algorithm.tile_n;
    const double vector = std::min<double>(store_bytes_, load.written.bytes);
    if (algorithm.splits > 1) return epilogue_clocks + area * partial_sum_clocks;
    const double each = task_.size() * (staging_clocks + (load.by_copy_engine ? 0 : drain_clocks / vector)) +
                        term_clocks * static_cast<double>(task_.epilogue->terms.size());
    return epilogue_clocks + area * each * (algorithm.pipeline == Pipeline::ping_pong ? lone_warpgroup_weight : 1);
  }

  Estimate cost(const GemmAlgorithm& algorithm, const Load& load) const {
    const double fma_per_clock =
        chip_.flops_per_microsecond(task_.form.dtype) / 2 / chip_.multiprocessors / chip_.clocks_per_microsecond;
    const double products = product_weight * algorithm.tile_m * algorithm.tile_n * algorithm.tile_k / fma_per_clock;
    // A narrow wgmma waits for shared memory, from which it reads its 64 rows however few its columns.
    const double reads = shared_read_weight * algorithm.tile_m / HopperShape::block_rows *
                         (HopperShape::block_rows + algorithm.tile_n) * algorithm.tile_k * task_.size() / 128;
    const double busy = std::min(static_cast<double>(load.tiles * algorithm.splits) / chip_.multiprocessors, 1.0);
    const double loading = load.step_bytes / loaded_bytes_per_clock * (1 + crowding_weight * busy);
    const double step =
        soft_max(std::max(products, reads) + step_clocks + load.summing_clocks, std::max(loading, shortest_step));
    const double steps = std::ceil(load.steps * load.share / algorithm.splits);
    const double straggling = straggler_weight * steps * (1 / load.share - 1) * step;
    const double main_loop = steps * step + tile_clocks;
    const double store = store_clocks(algorithm, load);
    const double consuming = algorithm.pipeline == Pipeline::ping_pong
                                 ? std::max(main_loop, (main_loop + store + turn_clocks) / 2)
                                 : main_loop + store;
    const double tile = std::max(consuming, placing_clocks + steps * load.sending_clocks);
    const auto rounds = static_cast<double>(ceil_div(load.tiles * algorithm.splits, chip_.multiprocessors));
    const double clocks = (rounds - 1) * tile + main_loop + store + straggling;
    Estimate estimate{.microseconds =
                          launch_microseconds + filling_microseconds * busy +
                          soft_max(clocks / chip_.clocks_per_microsecond, memory_.microseconds(load.written))};
    add_sum_cost(estimate, task_, {{algorithm.tile_m, algorithm.tile_n}, algorithm.splits}, load.tiles, chip_);
    return estimate;
  }

  /// tf32 would round what must be a sum in f32.
  Input summable(const GemmAlgorithm& algorithm) const {
    if (!task_.line_sums || task_.size() != 2) return Input::none;
    const int operand = task_.line_sums->operand;
    const Axes& lines = task_.side(operand);
    const bool plain =
        lines.size() == 1 && task_.form.batch.size() <= 1 && extent(lines) * extent(task_.form.batch) <= INT32_MAX / 2;
    if (!plain || (operand == GemmForm::b && algorithm.tile_n % HopperShape::block_rows != 0)) return Input::none;
    return static_cast<Input>(operand + 1);
  }

  Rule make_plan(HopperPlan& plan, const GemmAlgorithm& algorithm) const {
    HopperLayout& layout = plan.layout;
    if (algorithm.splits < least_splits(task_, chip_)) return "a very long reduction must be split";
    if (const Rule rule = layouts_.lay_out(layout, algorithm)) return rule;
    const bool ping_pong = algorithm.pipeline == Pipeline::ping_pong;
    const bool partial = algorithm.splits > 1;
    const HopperShape& shape = plan.shape = {.dtype = task_.form.dtype,
                                             .blocks = algorithm.tile_m / HopperShape::block_rows / (ping_pong ? 1 : 2),
                                             .columns = algorithm.tile_n,
                                             .depth = algorithm.tile_k * task_.size() / 32,
                                             .ping_pong = ping_pong,
                                             .majors = {layouts_.major(0), layouts_.major(1)},
                                             .held = static_cast<Input>(layout.held + 1),
                                             .transposed = transposed_ && !partial,
                                             .output = output_shape(task_, partial)};
    plan.tiling = {{algorithm.tile_m, algorithm.tile_n}, algorithm.splits};
    if (algorithm.sums_bias) plan.shape.summed = summable(algorithm);

    if (!partial && store_bytes_ == 16 && shape.units() * shape.unit_boxes() <= HopperShape::max_store_boxes) {
      plan.stores =
          layouts_.stores(layout, transposed_, HopperShape::block_rows / shape.unit_boxes(), shape.unit_columns());
    }
    plan.shape.output.by_copy_engine = plan.stores.has_value();
    std::size_t axes = task_.form.batch.size();
    for (const HopperLayout::Side& side : layout.sides) {
      axes += side.digits.size();
      if (extent(side.digits) > INT32_MAX / 2) return "the copy engine's coordinates have 32 bits";
      for (const Digit& digit : side.digits) {
        if (plan.stores || digit.length * digit.weight <= digit.axis->length || layouts_.is_clipped(*digit.axis))
          continue;
        plan.overshoots.push_back(digit.axis);
      }
    }
    if (axes > tile::gemm::max_axes - tile::gemm::max_k_axes || layout.k_steps.size() > tile::gemm::max_k_axes ||
        (axes + 1) * task_.epilogue->terms.size() > tile::gemm::max_term_strides ||
        task_.form.operands[GemmForm::e].limits.size() + plan.overshoots.size() > max_bounds) {
      return "the boxes have too many axes for the kernel's tables";
    }
    if (std::max(plan.tiles(task_.form) * algorithm.splits, extent(layout.k_steps) * algorithm.tile_k) >
        INT32_MAX / 2) {
      return "the copy engine's coordinates have 32 bits";
    }
    return divide_shared_memory(plan);
  }

  /// Staging for a whole tile lets its stores run behind the next one's products, but deep rings come first.
  Rule divide_shared_memory(HopperPlan& plan) const {
    auto& feeds = plan.layout.feeds;
    for (Feed& feed : feeds) feed.stage_bytes = tile::round_up(feed.pieces.divisor * feed.piece_bytes, 1024);
    std::array<int, 2> stages{};
    const auto ahead = [&](int operand) {
      return (stages[operand] - 1) * (operand == plan.layout.held ? plan.layout.taps : 1);
    };
    // Gives the next stage to the ring that is fewer steps ahead, and returns how many that ends at.
    const auto fill = [&](int units) {
      plan.staged_units = units;
      int left = chip_.target.shared_memory() - plan.output_bytes();
      for (stages = {};;) {
        const int next = ahead(0) <= ahead(1) ? 0 : 1;
        left -= feeds[next].stage_bytes;
        if (left < 0 || stages[next] == HopperShape::max_stages) return ahead(next);
        ++stages[next];
      }
    };
    const int units = plan.shape.output.partial ? 0 : plan.shape.units();
    const std::int64_t step_bytes = feeds[0].stage_bytes / (plan.layout.held == 0 ? plan.layout.taps : 1) +
                                    feeds[1].stage_bytes / (plan.layout.held == 1 ? plan.layout.taps : 1);
    constexpr int wanted_in_flight = 100 << 10;  // bytes
    const std::int64_t wanted = std::min(fill(std::min(units, 1)), ceil_div(wanted_in_flight, step_bytes));
    for (int rounds = 1; fill(ceil_div(units, rounds)) < wanted;) ++rounds;
    if (wanted < 1) return "two stages must fit in shared memory";
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      feeds[operand].stages = tile::Divider::by(stages[operand]);
      feeds[operand].burst = std::max(stages[operand] / 4, 1);
    }
    return {};
  }

  Task task_;
  HopperLayouts layouts_;
  const Chip& chip_;
  double phase_share_;
  MemoryCost memory_;
  bool transposed_ = false;
  int store_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Planner> hopper_planner(Task task, const Chip& chip) {
  return std::make_unique<HopperPlanner>(std::move(task), chip);
}

}  // namespace convolt::gemm
