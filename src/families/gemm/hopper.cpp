// The host half of the Hopper pipeline: which tiles to try, how shared memory is divided, and what it all costs.
#include "families/gemm/hopper_launch.hpp"
#include "families/gemm/pipeline.hpp"

namespace convolt::gemm {
namespace {

using tile::ceil_div;
using tile::Major;
using tile::gemm::Feed;
using tile::gemm::HopperShape;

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
    TileChoice{Pipeline::ping_pong, 256, {32, 48, 64, 96}},
};

/// What the cost of a launch depends on.
struct Load {
  std::int64_t tiles;  // of one block each
  double steps;        // of a whole tile
  double step_bytes;   // that come from the L2 cache
  double store_clocks;
};

class HopperPlanner : public Planner {
 public:
  HopperPlanner(Task task, const Chip& chip)
      : task_(std::move(task)),
        layouts_(task_),
        chip_(chip),
        phase_share_(phase_share(task_)),
        memory_(memory_microseconds(task_, chip)) {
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
      for (GemmAlgorithm tiled : promising_tiles(algorithm)) {
        all.push_back(tiled);
        if (layouts_.windowed() >= 0 && gather != Gather::im2col && !pixels_along_k()) continue;
        // Sharing the larger operand saves the most, but im2col copies are never shared.
        const bool rows = gather == Gather::im2col ? layouts_.windowed() == GemmForm::b : tiled.tile_m > tiled.tile_n;
        tiled.multicast = rows ? Multicast::rows : Multicast::columns;
        if (extent(task_.side(rows ? 1 : 0)) > (rows ? tiled.tile_n : tiled.tile_m)) all.push_back(tiled);
      }
    }
    return all;
  }

  Estimate estimate(const GemmAlgorithm& algorithm) const override {
    HopperPlan plan;
    if (const Rule rule = make_plan(plan, algorithm)) return {.broken = rule};
    const HopperLayout& layout = plan.layout;
    double step_bytes = 0;
    for (const int operand : {GemmForm::a, GemmForm::b}) {
      const Feed& feed = layout.feeds[operand];
      const double width = static_cast<double>(layout.inputs[operand].list[0].box) * task_.size();
      step_bytes += feed.pieces.divisor * feed.piece_bytes * (0.75 + 32 / width) * (feed.shared ? 0.55 : 1) /
                    static_cast<double>(operand == layout.held ? layout.taps : 1);
    }
    const std::int64_t tiles = plan.tiles(task_.form) * plan.cluster;
    Estimate estimate =
        cost(algorithm, {.tiles = tiles,
                         .steps = static_cast<double>(extent(layout.k_steps)) * layout.share * phase_share_,
                         .step_bytes = step_bytes,
                         .store_clocks = store_clocks(algorithm, plan.stores.has_value())});
    const int lookahead = std::min(layout.feeds[0].stages, layout.feeds[1].stages);
    if (layout.held < 0 && lookahead < 4) estimate.microseconds *= lookahead == 3 ? 1.04 : 1.3;
    return estimate;
  }

  void append_to(Program& program, const GemmAlgorithm& algorithm) const override {
    HopperPlan plan;
    make_plan(plan, algorithm);
    append_hopper(program, task_, plan, chip_);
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
        Load load{.tiles = Tiling{{choice.rows, columns}}.tiles(task_.form),
                  .steps = static_cast<double>(steps) * phase_share_,
                  .step_bytes = (lines[0] + lines[1]) * algorithm.tile_k * task_.size()};
        for (const int splits : split_choices(load.tiles, steps, chip_.multiprocessors)) {
          algorithm.splits = splits;
          load.store_clocks = store_clocks(algorithm, store_bytes_ == 16);
          ranked.emplace_back(cost(algorithm, load).microseconds, algorithm);
        }
      }
    }
    std::ranges::stable_sort(ranked, {}, &std::pair<double, GemmAlgorithm>::first);
    constexpr std::size_t kept = 10;
    std::vector<GemmAlgorithm> best;
    for (const auto& [microseconds, one] : ranked) {
      const bool first_whole = one.splits == 1 && std::ranges::count(best, 1, &GemmAlgorithm::splits) == 0;
      if (best.size() < kept || first_whole) best.push_back(one);
    }
    return best;
  }

  /// Clocks that a tile's epilogue keeps its warpgroups from multiplying.
  double store_clocks(const GemmAlgorithm& algorithm, bool by_copy_engine) const {
    const double area = algorithm.tile_m * algorithm.tile_n;
    if (algorithm.splits > 1) return 500 + area / 12;
    double per_element = by_copy_engine ? 0.02 * task_.size() : 0.02 * task_.size() + 0.6 * task_.size() / store_bytes_;
    per_element += 0.08 * static_cast<double>(task_.epilogue->terms.size());
    return 700 + area * per_element * (algorithm.pipeline == Pipeline::ping_pong ? 1.5 : 1);
  }

  Estimate cost(const GemmAlgorithm& algorithm, const Load& load) const {
    const double fma_per_clock =
        chip_.flops_per_microsecond(task_.form.dtype) / 2 / chip_.multiprocessors / chip_.clocks_per_microsecond;
    // A narrow wgmma waits for shared memory, from which it reads its 64 rows however few its columns.
    const double products = algorithm.tile_m * std::max(algorithm.tile_n * 1.0, 36 + 0.56 * algorithm.tile_n) *
                            algorithm.tile_k / fma_per_clock;
    const double step = soft_max(products * 0.94 + 20, load.step_bytes / 42);
    const double main_loop = std::ceil(load.steps / algorithm.splits) * step;
    const double tile = algorithm.pipeline == Pipeline::ping_pong
                            ? std::max(main_loop + 100, (main_loop + load.store_clocks + 1200) / 2)
                            : main_loop + load.store_clocks;
    const auto rounds = static_cast<double>(ceil_div(load.tiles * algorithm.splits, chip_.multiprocessors));
    const double clocks = (rounds - 1) * tile + main_loop + load.store_clocks;
    Estimate estimate{.microseconds =
                          launch_microseconds + 1.5 + soft_max(clocks / chip_.clocks_per_microsecond, memory_)};
    add_sum_cost(estimate, task_, {{algorithm.tile_m, algorithm.tile_n}, algorithm.splits}, load.tiles, chip_);
    return estimate;
  }

  Rule make_plan(HopperPlan& plan, const GemmAlgorithm& algorithm) const {
    HopperLayout& layout = plan.layout;
    if (const Rule rule = layouts_.lay_out(layout, algorithm)) return rule;
    const bool ping_pong = algorithm.pipeline == Pipeline::ping_pong;
    const bool partial = algorithm.splits > 1;
    const HopperShape& shape = plan.shape = {.dtype = task_.form.dtype,
                                             .blocks = algorithm.tile_m / HopperShape::block_rows / (ping_pong ? 1 : 2),
                                             .columns = algorithm.tile_n,
                                             .depth = algorithm.tile_k * task_.size() / 32,
                                             .ping_pong = ping_pong,
                                             .majors = {layouts_.major(0), layouts_.major(1)},
                                             .held = static_cast<tile::gemm::HeldOperand>(layout.held + 1),
                                             .transposed = transposed_ && !partial,
                                             .output = output_shape(task_, partial)};
    plan.tiling = {{algorithm.tile_m, algorithm.tile_n}, algorithm.splits};
    if (algorithm.multicast != Multicast::none) {
      const int shared = algorithm.multicast == Multicast::rows ? GemmForm::a : GemmForm::b;
      if (shared == layout.im2col) return "an im2col copy is not multicast";
      layout.feeds[shared].shared = true;
      plan.tiling.tile[1 - shared] *= plan.cluster = 2;
    }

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
    const auto ahead = [&](int operand) {
      return (feeds[operand].stages - 1) * (operand == plan.layout.held ? plan.layout.taps : 1);
    };
    // Gives the next stage to the ring that is fewer steps ahead, and returns how many that ends at.
    const auto fill = [&](int units) {
      plan.staged_units = units;
      int left = chip_.target.shared_memory() - plan.output_bytes();
      feeds[0].stages = feeds[1].stages = 0;
      for (;;) {
        Feed& feed = feeds[ahead(0) <= ahead(1) ? 0 : 1];
        if (feed.stage_bytes > left || feed.stages == HopperShape::max_stages) return std::min(ahead(0), ahead(1));
        left -= feed.stage_bytes;
        ++feed.stages;
      }
    };
    const int units = plan.shape.output.partial ? 0 : plan.shape.units();
    const std::int64_t step_bytes = feeds[0].stage_bytes / (plan.layout.held == 0 ? plan.layout.taps : 1) +
                                    feeds[1].stage_bytes / (plan.layout.held == 1 ? plan.layout.taps : 1);
    constexpr int wanted_in_flight = 100 << 10;  // bytes
    const std::int64_t wanted = std::min(fill(std::min(units, 1)), ceil_div(wanted_in_flight, step_bytes));
    for (int rounds = 1; fill(ceil_div(units, rounds)) < wanted;) ++rounds;
    return wanted < 1 ? Rule("two stages must fit in shared memory") : Rule();
  }

  Task task_;
  HopperLayouts layouts_;
  const Chip& chip_;
  double phase_share_;
  double memory_;
  bool transposed_ = false;
  int store_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Planner> hopper_planner(Task task, const Chip& chip) {
  return std::make_unique<HopperPlanner>(std::move(task), chip);
}

}  // namespace convolt::gemm
