// The `depthwise` family: proposes, prices and builds the kernels of kernels.cuh.
#include "families/depthwise/shape.cuh"
#include "families/window/cost.hpp"
#include "families/window/search.hpp"

namespace convolt {
namespace {

using tile::ceil_div;
using tile::DepthwiseShape;

constexpr int most_unrolled_products = 3200;  // more outgrow the instruction cache, and compile slowly

// Fitted with the constants of window/cost.cpp.
constexpr double product_instructions = 0.741;
constexpr double slice_instructions = 4.47;
constexpr double job_instructions = 15.4;
constexpr double planar_clocks = 5.8;   // of shared memory, for a load of a pack
constexpr double weight_clocks = 1.44;  // and of a weight
constexpr double shared_weight = 1.31;

class DepthwiseFamily final : public Family<DepthwiseAlgorithm> {
 public:
  DepthwiseFamily(const ConvProblem& problem, const Signature& signature, const Chip& chip)
      : problem_(problem, chip), signature_(signature), wave_size_(chip.target.wave_size()) {}

  std::vector<DepthwiseAlgorithm> proposals() const override {
    Shortlist<DepthwiseAlgorithm> shortlist(*this, signature_);
    const int pack = 16 / problem_.element();
    for (const DepthwiseAlgorithm& job : jobs()) {
      for (const int packs :
           fitting_sizes(ceil_div(problem_.conv().groups, pack), {1, 2, 3, 4, 6, 7, 8, 10, 12, 16}, 1, 6)) {
        DepthwiseAlgorithm algorithm = job;
        algorithm.channels = packs * pack;
        const int lanes = algorithm.channels / job.thread_channels;
        for (const int jobs_in_tile : {128, 256, 512}) {
          const int pixels = std::max(1, jobs_in_tile / lanes) * job.thread_rows * job.thread_columns;
          for (const WindowTile& tile : fitting_tiles(problem_, pixels, job.thread_rows, job.thread_columns)) {
            algorithm.tile = tile;
            algorithm.threads = threads_for(algorithm);
            shortlist.consider(algorithm);
          }
        }
      }
    }
    return shortlist.best();
  }

  Estimate estimate(const DepthwiseAlgorithm& algorithm) const override {
    const DepthwiseShape shape = shape_of(algorithm);
    if (products(shape) > most_unrolled_products)
      return {.broken = "a thread's unrolled products must be at most 3200"};
    if (shape.window.weight_gradient && shape.job_lanes() == 0) {
      return {.broken = "each channel and slice of the filter needs a thread"};
    }
    const Footprint needs = footprint(shape);
    if (const Rule rule = problem_.broken_rule(algorithm.tile, shape.window, needs)) return {.broken = rule};
    return estimate_window(problem_, shape.window, needs, work(shape));
  }

  Program build(const DepthwiseAlgorithm& algorithm) const override {
    const DepthwiseShape shape = shape_of(algorithm);
    const std::string kernel = problem_.weight_gradient() ? "DepthwiseWeightGradient<" : "DepthwiseForward<";
    return problem_.build(shape.window, footprint(shape),
                          {.name = "convolt_depthwise_" + std::string(name_of(signature_.pass)),
                           .header = "families/depthwise/kernels.cuh",
                           .type = kernel + constant_source("DepthwiseShape", shape) + ">"});
  }

 private:
  /// The blocks of pixels that are worth a thread's registers.
  std::vector<DepthwiseAlgorithm> jobs() const {
    const tile::WindowAxis height = problem_.axis(1, 1, 2);
    const tile::WindowAxis width = problem_.axis(2, 1, 2);
    const int taps = height.taps * width.taps;
    const bool row_by_row = taps > 81 && height.phases == 1;
    const int channels = (row_by_row ? width.taps : taps) > 32 ? 1 : 2;
    const int phases = height.phases * width.phases;
    std::vector<DepthwiseAlgorithm> jobs;
    for (const auto& [rows, columns] : {std::pair{1, 2},
                                        {1, 4},
                                        {1, 7},
                                        {1, 8},
                                        {1, 14},
                                        {1, 16},
                                        {2, 2},
                                        {2, 4},
                                        {2, 7},
                                        {2, 8},
                                        {4, 4},
                                        {4, 7},
                                        {4, 8},
                                        {7, 4},
                                        {7, 7},
                                        {7, 8}}) {
      const bool flat = row_by_row || problem_.positions(1, 2) == 1;
      const int outputs = rows * columns * phases;
      const int least = height.stride * width.stride > 1 ? 4 : 7;
      if ((flat && rows > 1) || outputs < least) continue;
      DepthwiseAlgorithm job{
          .thread_channels = channels, .thread_rows = rows, .thread_columns = columns, .row_by_row = row_by_row};
      if (outputs * channels <= 64) jobs.push_back(job);
      job.thread_channels = 1;
      job.planar = true;
      if (problem_.input().planar() && outputs <= 64 && columns * problem_.element() % 16 == 0) jobs.push_back(job);
    }
    return jobs;
  }

  int threads_for(const DepthwiseAlgorithm& algorithm) const {
    const WindowTile& tile = algorithm.tile;
    int lanes = algorithm.channels / algorithm.thread_channels;
    if (problem_.weight_gradient())
      lanes *= static_cast<int>(signature_.filter[0] * (algorithm.row_by_row ? signature_.filter[1] : 1));
    const int jobs = tile.images * tile.rows / algorithm.thread_rows * (tile.columns / algorithm.thread_columns);
    const int turns = ceil_div(jobs, std::max(1, (problem_.weight_gradient() ? 384 : 256) / lanes));
    return tile::round_up(lanes * ceil_div(jobs, turns), wave_size_);
  }

  /// Where a pixel's channels do not fill the banks, the lanes of the next job should continue where they stop.
  int padding(const WindowProblem::Side& side, int bytes, int pixels_apart) const {
    if (side.tensor.channel != 1) return bytes % 32 == 0 ? 16 : 0;  // transposing needs an odd pitch
    for (int extra = 0; extra <= bytes / 4 && bytes % 128 != 0; extra += 16) {
      if ((pixels_apart * (bytes + extra) - bytes) % 128 == 0) return extra;
    }
    return 0;
  }

  DepthwiseShape shape_of(const DepthwiseAlgorithm& algorithm) const {
    const int bytes = algorithm.channels * problem_.element();
    const tile::WindowAxis width = problem_.axis(2, 1, 0);
    const auto side = [&](const WindowProblem::Side& which, int step) {
      return BoxChannels{algorithm.channels, algorithm.channels, padding(which, bytes, algorithm.thread_columns * step),
                         algorithm.planar};
    };
    const BlockChannels channels{.input = side(problem_.input(), width.stride),
                                 .output = side(problem_.output(), width.phases)};
    return {.window = problem_.shape(algorithm.tile, channels, algorithm.threads),
            .channels = algorithm.thread_channels,
            .rows = algorithm.thread_rows,
            .columns = algorithm.thread_columns,
            .filter_rows = algorithm.row_by_row ? 1 : static_cast<int>(signature_.filter[1])};
  }

  static std::int64_t products(const DepthwiseShape& shape) {
    return std::int64_t{shape.rows} * shape.columns * shape.filter_rows * shape.window.width.taps * shape.channels;
  }

  static int outputs(const DepthwiseShape& shape) {
    return shape.rows * shape.columns * shape.window.height.phases * shape.window.width.phases;
  }

  static Footprint footprint(const DepthwiseShape& shape) {
    const int values = outputs(shape) + shape.filter_rows * shape.window.width.taps +
                       std::min(shape.input_columns(), shape.columns + 6) / 2;
    return {shape.shared_bytes(), values * shape.channels + skeleton_registers(shape.window)};
  }

  TileWork work(const DepthwiseShape& shape) const {
    const tile::WindowShape& window = shape.window;
    const bool gradient = problem_.weight_gradient();
    const double widening = problem_.element() == 2 ? shape.channels : 0;
    const bool planar = window.input.planar;
    const int run = planar ? window.input.pack() : 1;  // columns in one access
    const double rows = std::min(shape.input_rows(), shape.rows * shape.filter_rows);
    const int columns = std::min(shape.input_columns(), shape.columns * window.width.taps);
    const double loads = rows * ceil_div(window.input.lead + columns, run) + (gradient ? outputs(shape) / run : 0);
    const double weights = gradient ? 0 : shape.filter_rows * window.width.taps;
    const double slice = product_instructions * static_cast<double>(products(shape)) + loads + weights +
                         widening * (rows * columns + (gradient ? outputs(shape) : 0)) + slice_instructions;
    const double stores = gradient ? 0 : outputs(shape) * window.depth.phases / run;
    const double repeats = gradient ? 1 : shape.slices() * problem_.depth_share();

    const double waves = window.threads / wave_size_;
    const double turns = gradient ? ceil_div(shape.jobs(), shape.job_lanes())
                                  : ceil_div(shape.channel_lanes() * shape.jobs(), window.threads);
    const double jobs = gradient ? turns * waves : ceil_div(shape.channel_lanes() * shape.jobs(), wave_size_);
    const int bytes = window.input.width() * problem_.element();
    const int apart = shape.columns * window.width.stride * window.input.pitch;
    const double conflicts = bytes % 128 == 0 || (apart - bytes) % 128 == 0 ? 1
                             : apart % 128 == 0                             ? std::max(2, 128 / bytes)
                                                                            : 2;
    const double wavefronts = planar ? planar_clocks : std::max(conflicts, shape.channels * problem_.element() / 4.0);
    return {.instructions = jobs * (repeats * slice + stores * (2 + shape.channels * run) + job_instructions),
            .shared_clocks =
                shared_weight * jobs * ((repeats * loads + stores) * wavefronts + repeats * weights * weight_clocks),
            .busy_waves = jobs / turns,
            .chained = turns * repeats};
  }

  WindowProblem problem_;
  const Signature& signature_;
  int wave_size_;
};

}  // namespace

template <>
Opened<DepthwiseAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip) {
  if (const Rule rule = WindowProblem::refusal(problem, chip)) return rule;
  if (signature.group_inputs != 1 || signature.group_outputs != 1) return Rule("each group must have one channel");
  return std::make_unique<DepthwiseFamily>(std::get<ConvProblem>(problem), signature, chip);
}

}  // namespace convolt
