// The `banded` family: proposes, prices and builds the kernels of forward.cuh and weight_gradient.cuh.
#include "families/banded/shape.cuh"
#include "families/window/cost.hpp"
#include "families/window/search.hpp"

namespace convolt {
namespace {

using tile::BandedShape;
using tile::ceil_div;

constexpr int most_unrolled_products = 512;

// Fitted with the constants of window/cost.cpp.
constexpr double fragment_instructions = 1.78;
constexpr double put_instructions = 23.4;  // for an atom of sums
constexpr double step_instructions = 53.6;
constexpr double job_instructions = 34.8;
constexpr double shared_weight = 0.979;
constexpr double matrix_weight = 1.23;

class BandedFamily final : public Family<BandedAlgorithm> {
 public:
  BandedFamily(const ConvProblem& problem, const Signature& signature, const Chip& chip)
      : problem_(problem, chip),
        signature_(signature),
        atom_(atom_shape(chip.target, signature.dtype)),
        wave_size_(chip.target.wave_size()) {}

  std::vector<BandedAlgorithm> proposals() const override {
    Shortlist<BandedAlgorithm> shortlist(*this, signature_);
    for (const int rows : fitting_sizes(problem_.positions(1, 1), {1, 2, 4, 7, 8}, 1, 3)) {
      for (const int pixels : {256, 512, 1024, 2048, 4096}) {
        if (pixels * 2 < atom_.m * atom_.n * rows) continue;
        for (const WindowTile& tile : fitting_tiles(problem_, pixels, rows, atom_.n)) {
          for (const int channels : {4, 8, 16, 32, 64}) {
            if (!within(channels * pixels, 4096, 32768) || (channels > 8 && channels >= 2 * problem_.conv().groups))
              continue;
            for (const int waves : {4, 8, 16}) {
              if (waves > channels && !problem_.weight_gradient()) break;
              shortlist.consider(
                  {.tile = tile, .channels = channels, .threads = waves * wave_size_, .wave_rows = rows});
            }
          }
        }
      }
    }
    return shortlist.best();
  }

  Estimate estimate(const BandedAlgorithm& algorithm) const override {
    const BandedShape shape = shape_of(algorithm);
    if ((shape.window.transposes_input() || shape.window.transposes_output()) && algorithm.channels % 8 != 0) {
      return {.broken = "channels-last tensors are transposed 8 channels at a time"};
    }
    if (shape.rows * shape.window.height.taps * shape.window.width.phases > most_unrolled_products) {
      return {.broken = "a wave's unrolled products must be at most 512"};
    }
    const Footprint needs = footprint(shape);
    if (const Rule rule = problem_.broken_rule(algorithm.tile, shape.window, needs)) return {.broken = rule};
    return estimate_window(problem_, shape.window, needs, work(shape));
  }

  Program build(const BandedAlgorithm& algorithm) const override {
    const BandedShape shape = shape_of(algorithm);
    const bool gradient = problem_.weight_gradient();
    return problem_.build(shape.window, footprint(shape),
                          {.name = "convolt_banded_" + std::string(name_of(signature_.pass)),
                           .header = gradient ? "families/banded/weight_gradient.cuh" : "families/banded/forward.cuh",
                           .type = (gradient ? "BandedWeightGradient<" : "BandedForward<") +
                                   constant_source("BandedShape", shape) + ">"});
  }

 private:
  BandedShape shape_of(const BandedAlgorithm& algorithm) const {
    const BoxChannels side{.channels = algorithm.channels, .width = algorithm.channels, .planar = true};
    const BlockChannels channels{.input = side, .output = side, .span = atom_.n};
    BandedShape shape{.window = problem_.shape(algorithm.tile, channels, algorithm.threads),
                      .span = atom_.n,
                      .rows = algorithm.wave_rows};
    tile::WindowShape& window = shape.window;

    // The stack below should continue in the banks where the spans of this one stop.
    const auto spread = [&](tile::BoxShape& box, tile::BoxShape& raw, int rows_apart, int columns) {
      int best = 0;
      int least = 8;
      for (box.row_padding = 0; box.row_padding < 128 && least > 1; box.row_padding += 16) {
        const int count = conflicts(shape, rows_apart * box.row_bytes(), columns);
        if (count < least) std::tie(best, least) = std::pair(box.row_padding, count);
      }
      box.row_padding = best;
      if (raw.planar) raw = box;
    };
    spread(window.input, window.raw_input, shape.rows * window.height.stride, window.width.stride);
    spread(window.output, window.raw_output, shape.rows * window.height.phases, window.width.phases);

    if (problem_.weight_gradient()) {
      const int waves = algorithm.threads / wave_size_;
      const int room = (waves > 8 ? 56 : 128) / task_registers(shape);
      shape.held_tasks = ceil_div(shape.tasks(), waves * ceil_div(shape.tasks(), waves * std::max(room, 1)));
      window.partial_sums = shape.steps();
    }
    return shape;
  }

  /// The most of eight neighbouring lines that start in one bank.
  static int conflicts(const BandedShape& shape, int stack_bytes, int spans_apart) {
    std::array<int, 8> lines{};
    for (int line = 0, span = 0, stack = 0; line < std::min(8, shape.lines()); ++line) {
      ++lines[(stack * stack_bytes / 16 + span * spans_apart * shape.span / 8) % 8];
      if (++span == shape.spans_across()) std::tie(span, stack) = std::pair(0, stack + 1);
    }
    return std::ranges::max(lines);
  }

  int task_registers(const BandedShape& shape) const {
    return shape.window.height.taps * atom_.m * atom_.n / wave_size_;
  }

  Footprint footprint(const BandedShape& shape) const {
    const tile::WindowShape& window = shape.window;
    const int sums = problem_.weight_gradient()
                         ? shape.held_tasks * task_registers(shape)
                         : shape.rows * window.height.phases * window.width.phases * atom_.m * atom_.n / wave_size_;
    const int fragments = 2 * std::min(window.height.taps, shape.rows * window.height.phases) * window.width.phases + 8;
    return {shape.shared_bytes(wave_size_), sums + fragments * atom_.n / 8 + skeleton_registers(window)};
  }

  TileWork work(const BandedShape& shape) const {
    const tile::WindowShape& window = shape.window;
    const bool gradient = problem_.weight_gradient();
    const int waves = window.threads / wave_size_;
    const int rounds = gradient ? ceil_div(shape.tasks(), waves * shape.held_tasks) : 1;
    const double jobs = shape.strips() * shape.channels();
    const double steps = jobs * window.depth.taps * problem_.depth_share() * shape.steps() / rounds;
    const double pieces = window.width.phases * shape.span / 8.0;
    const double products = steps * window.height.taps * shape.rows * pieces;
    const double a = steps * std::min(window.height.extent(shape.rows), shape.rows * window.height.taps);
    const double b = steps * (gradient ? shape.rows : window.height.taps) * pieces;
    const double atoms = gradient ? 0 : jobs * shape.rows * window.depth.phases * window.height.phases * pieces;
    const int in_conflicts =
        conflicts(shape, shape.rows * window.height.stride * window.input.row_bytes(), window.width.stride);
    const int units = gradient ? ceil_div(shape.tasks(), rounds) : shape.channels();
    return {.instructions = products + fragment_instructions * (a + 2 * b) + put_instructions * atoms +
                            step_instructions * steps + (gradient ? 0 : job_instructions * jobs),
            .shared_clocks = shared_weight * (4 * a * in_conflicts + 2 * b + 2 * atoms),
            .matrix_clocks = matrix_weight * atom_clocks(problem_.chip(), products),
            .busy_waves = static_cast<double>(units) / ceil_div(units, waves),
            .chained = steps / units * ceil_div(units, waves),
            .rounds = rounds};
  }

  WindowProblem problem_;
  const Signature& signature_;
  AtomShape atom_;
  int wave_size_;
};

}  // namespace

template <>
Opened<BandedAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip) {
  if (const Rule rule = WindowProblem::refusal(problem, chip)) return rule;
  if (const Rule rule = broken_rule(signature, BandedAlgorithm{})) return rule;
  return std::make_unique<BandedFamily>(std::get<ConvProblem>(problem), signature, chip);
}

}  // namespace convolt
