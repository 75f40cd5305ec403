// The `patch` family: proposes, prices and builds the kernels of forward.cuh and weight_gradient.cuh.
#include <cmath>
#include <numeric>

#include "families/patch/shape.cuh"
#include "families/window/cost.hpp"
#include "families/window/search.hpp"

namespace convolt {
namespace {

using tile::ceil_div;
using tile::PatchShape;
using tile::round_up;

constexpr int widest_group = 512;
constexpr int most_code =
    8192;  // instructions: longer jobs run three to ten times slower, and compile for up to a minute
constexpr int most_phases = 16;  // each has its own code

// Fitted with the constants of window/cost.cpp.
constexpr double fragment_instructions = 3.26;
constexpr double gradient_fragment_instructions = 4.24;
constexpr double rounding_instructions = 1.03;  // of each tf32 register
constexpr double gradient_rounding_instructions = 4.51;
constexpr double fragment_weight = 1.38;   // on shared memory's clocks
constexpr double put_instructions = 18.5;  // for an atom of sums
constexpr double unpack_instructions = 26.6;
constexpr double put_weight = 1.3;
constexpr double job_instructions = 170;
constexpr double plane_instructions = 33.2;
constexpr double gradient_job_instructions = 171;
constexpr double gradient_atom_instructions = 16.9;
constexpr double vector_atom_instructions = 27.7;
constexpr double straddling_instructions = 400;  // for the addresses of a fragment whose strip may span two images

class PatchFamily final : public Family<PatchAlgorithm> {
 public:
  PatchFamily(const ConvProblem& problem, const Signature& signature, const Chip& chip)
      : problem_(problem, chip),
        signature_(signature),
        atom_(atom_shape(chip.target, signature.dtype)),
        wave_size_(chip.target.wave_size()),
        inputs_(static_cast<int>(problem_.input().group_channels)),
        outputs_(static_cast<int>(problem_.output().group_channels)) {}

  std::vector<PatchAlgorithm> proposals() const override {
    Shortlist<PatchAlgorithm> shortlist(*this, signature_);
    for (PatchAlgorithm algorithm : channel_blocks()) {
      const int atoms = ceil_div(product_columns(algorithm), atom_.n);
      for (int atoms_n = std::min(atoms, 8), tried = 0; atoms_n > 0 && tried < 3; --atoms_n) {
        if (round_up(atoms, atoms_n) > round_up(atoms, atoms > 4 ? 2 : 1) || (atoms_n == 1 && atoms > 7)) continue;
        ++tried;
        algorithm.wave_outputs = atoms_n * atom_.n;
        for (const int rows : fitting_sizes(problem_.positions(1, 1), {1, 2, 4, 7, 8}, 1, 3)) {
          algorithm.wave_rows = rows;
          add_tiles(shortlist, algorithm);
        }
      }
    }
    return shortlist.best();
  }

  Estimate estimate(const PatchAlgorithm& algorithm) const override {
    const std::int64_t block_groups = algorithm.merged_groups * algorithm.segments;
    if (block_groups * std::max(inputs_, outputs_) > 2 * widest_group)
      return {.broken = "a block has up to 1024 channels"};
    const PatchShape shape = shape_of(algorithm);
    if (std::int64_t{shape.taps()} * shape.tap_bytes() * algorithm.segments >
        (problem_.weight_gradient() ? 1 << 20 : 1 << 18)) {
      return {.broken = "the filter must fit on chip"};
    }
    if (problem_.weight_gradient() && shape.waves(wave_size_) % shape.tasks() != 0) {
      return {.broken = "the waves must be a multiple of the filter's pieces"};
    }
    const TileWork work = problem_.weight_gradient() ? gradient_work(shape) : forward_work(shape);
    if (work.code > most_code) return {.broken = "a wave's unrolled job must fit the instruction cache"};
    const Footprint needs = footprint(shape);
    if (const Rule rule = problem_.broken_rule(algorithm.tile, shape.window, needs)) return {.broken = rule};
    return estimate_window(problem_, shape.window, needs, work);
  }

  Program build(const PatchAlgorithm& algorithm) const override {
    const PatchShape shape = shape_of(algorithm);
    const bool gradient = problem_.weight_gradient();
    return problem_.build(
        shape.window, footprint(shape),
        {.name = "convolt_patch_" + std::string(name_of(signature_.pass)),
         .header = gradient ? "families/patch/weight_gradient.cuh" : "families/patch/forward.cuh",
         .type = (gradient ? "PatchWeightGradient<" : "PatchForward<") + constant_source("PatchShape", shape) + ">"});
  }

 private:
  int phases() const { return problem_.backward() ? static_cast<int>(signature_.stride[1] * signature_.stride[2]) : 1; }

  int product_columns(const PatchAlgorithm& algorithm) const {
    return algorithm.merged_groups * outputs_ / algorithm.output_splits * (algorithm.packed_phases ? phases() : 1);
  }

  /// The ways to give a block its channels.
  std::vector<PatchAlgorithm> channel_blocks() const {
    const std::int64_t groups = problem_.conv().groups;
    const int pack = atom_.k / 2;
    std::vector<PatchAlgorithm> blocks;
    // The fewest groups that fill an instruction on both sides; failing that, that keep the channels aligned.
    int merged = std::lcm(pack / std::gcd(pack, inputs_), atom_.n / std::gcd(atom_.n, outputs_));
    while (merged > 1 && (merged * std::max(inputs_, outputs_) > 64 || merged >= 2 * groups)) merged /= 2;
    const int bytes = merged * std::min(inputs_, outputs_) * problem_.element();
    for (const int segments : fitting_sizes(ceil_div(groups, merged), {1, 2, 3, 4, 6, 8, 16}, 1, 7)) {
      const bool worthwhile = segments == 1 ? bytes >= 32 || groups <= merged
                                            : within(segments * bytes, groups > segments * merged ? 32 : 0, 256);
      if (worthwhile) blocks.push_back({.merged_groups = merged, .segments = segments});
    }
    if (blocks.empty()) blocks.push_back({.merged_groups = merged});
    const bool foldable = !problem_.backward() && groups == 1 && inputs_ < pack && signature_.filter[2] > 1 &&
                          inputs_ * signature_.filter[2] <= 64;
    if (foldable) blocks.push_back({.folded = true});
    if (groups == 1 && phases() > 1 && outputs_ < atom_.n) blocks.push_back({.packed_phases = true});
    const std::int64_t filter_bytes = signature_.taps() * inputs_ * outputs_ * problem_.element();
    for (int splits = 2, tried = 0; merged == 1 && splits * atom_.n <= outputs_ && tried < 2; ++splits) {
      const bool needed = filter_bytes > 48 * 1024 || outputs_ > 128;
      if (!needed || outputs_ % (splits * atom_.n) != 0 || filter_bytes / splits > 128 * 1024) continue;
      blocks.push_back({.output_splits = splits, .folded = foldable});
      ++tried;
    }
    return blocks;
  }

  void add_tiles(Shortlist<PatchAlgorithm>& shortlist, PatchAlgorithm algorithm) const {
    const int strides = static_cast<int>(signature_.stride[1] * signature_.stride[2]);
    const int read = inputs_ * (problem_.backward() ? 1 : strides);
    const int written = outputs_ / algorithm.output_splits * (problem_.backward() ? strides : 1);
    const int widest = algorithm.segments * algorithm.merged_groups * std::max(read, written);
    for (const int pixels : {16, 32, 64, 128, 256, 512, 1024}) {
      const int bytes = pixels * std::max(widest * problem_.element(), 32);
      if (!within(bytes, 6 * 1024, 96 * 1024)) continue;
      for (const WindowTile& tile : fitting_tiles(problem_, pixels, algorithm.wave_rows, 1)) {
        algorithm.tile = tile;
        if (problem_.weight_gradient()) {
          add_gradient_waves(shortlist, algorithm);
        } else {
          add_forward_waves(shortlist, algorithm);
        }
      }
    }
  }

  void add_forward_waves(Shortlist<PatchAlgorithm>& shortlist, PatchAlgorithm algorithm) const {
    for (const int atoms : {1, 2, 4}) {
      algorithm.wave_atoms = atoms;
      const PatchShape shape = shape_of(algorithm);
      if (atoms > 1 && (shape.strips() % atoms != 0 || algorithm.wave_rows * atoms > 4)) return;
      for (const int most_waves : {4, 8}) {
        if (most_waves > 4 && shape.jobs() <= 4) break;
        algorithm.threads = ceil_div(shape.jobs(), ceil_div(shape.jobs(), most_waves)) * wave_size_;
        shortlist.consider(algorithm);
      }
    }
  }

  void add_gradient_waves(Shortlist<PatchAlgorithm>& shortlist, PatchAlgorithm algorithm) const {
    algorithm.wave_atoms = 1;
    for (const int atoms : fitting_sizes(ceil_div(shape_of(algorithm).line(), atom_.m), {1, 2, 3, 4, 6}, 1, 3)) {
      algorithm.wave_atoms = atoms;
      const PatchShape shape = shape_of(algorithm);
      const int job_lanes = std::min(ceil_div(4, shape.tasks()), shape.strips() * shape.jobs_down());
      for (const int lanes : {job_lanes, 2 * job_lanes}) {
        algorithm.threads = lanes * shape.tasks() * wave_size_;
        if (lanes <= shape.strips() * shape.jobs_down() && algorithm.threads <= 576) shortlist.consider(algorithm);
      }
    }
  }

  PatchShape shape_of(const PatchAlgorithm& algorithm) const {
    const int element = problem_.element();
    const int folds = algorithm.folded ? static_cast<int>(signature_.filter[2]) : 1;
    // Eight lanes that each take 16 bytes of a pixel, or four that each take 32, must meet in no bank.
    const auto side = [&](int channels, int width, bool whole_packs) {
      const int unit = element == 2 || whole_packs ? 16 : 32;
      const int bytes = algorithm.segments * width * element;
      return BoxChannels{channels, width, (ceil_div(bytes, unit) | 1) * unit - bytes};
    };
    const int inputs = algorithm.merged_groups * inputs_;
    const int outputs = algorithm.merged_groups * outputs_ / algorithm.output_splits;
    const int outputs_width = round_up(product_columns(algorithm), algorithm.wave_outputs);
    BlockChannels channels{
        .segments = algorithm.segments,
        .input = side(inputs, round_up(inputs * folds, atom_.k / 2), !problem_.weight_gradient()),
        .output = side(outputs, algorithm.packed_phases ? round_up(outputs, atom_.k / 2) : outputs_width, false),
        .output_splits = algorithm.output_splits,
        .folded = algorithm.folded};
    // Sums can be scattered into a planar box, and whole packs of columns loaded from one.
    channels.output.planar =
        problem_.output().planar() && (!problem_.weight_gradient() || algorithm.tile.columns % (atom_.k / 2) == 0);
    const tile::WindowShape window = problem_.shape(algorithm.tile, channels, algorithm.threads);
    const int atom_outputs = algorithm.wave_outputs % 16 == 0 ? 16 : atom_.n;
    return {.window = window,
            .merged_groups = algorithm.merged_groups,
            .group_inputs = inputs_ * folds,
            .group_outputs = outputs_ / algorithm.output_splits,
            .packed_phases = algorithm.packed_phases,
            .outputs_width = outputs_width,
            .atom_outputs = atom_outputs,
            .rows = algorithm.wave_rows,
            .atoms_m = algorithm.wave_atoms,
            .atoms_n = algorithm.wave_outputs / atom_outputs,
            .ragged_rows = problem_.weight_gradient() &&
                           problem_.output().sizes[1] % (algorithm.wave_rows * window.height.interleave) != 0};
  }

  bool on_matrix_cores() const { return has_matrix_cores(signature_.target, signature_.dtype); }

  Footprint footprint(const PatchShape& shape) const {
    const tile::WindowAxis height = shape.height();
    const int tap_rows = ceil_div(height.taps, height.phases);
    const int sums = (problem_.weight_gradient() ? tap_rows : shape.rows) * shape.atoms_m * shape.wave_outputs() *
                     atom_.m / wave_size_;
    const int fragment = on_matrix_cores() ? 2 : 16;  // for each 8 output channels
    const int fragments =
        (std::min(tap_rows, problem_.weight_gradient() ? shape.rows : tap_rows) * shape.wave_outputs() / 8 + 4) *
        fragment;
    const int addresses = shape.atoms_m * (problem_.element() == 4 && problem_.weight_gradient() ? 12 : 4);
    return {shape.shared_bytes(wave_size_), sums + fragments + addresses + skeleton_registers(shape.window)};
  }

  /// `products` counts 16 x 8 atoms; `a` and `b` the fragments of their operands.
  TileWork atom_work(double products, double a, double b, double conflicts) const {
    if (!on_matrix_cores()) {
      const double loads = (a + b) * (problem_.weight_gradient() ? 16 : 4);
      return {.instructions = products * vector_atom_instructions + loads, .shared_clocks = loads * 2};
    }
    const double rounding =
        problem_.element() == 4
            ? (problem_.weight_gradient() ? gradient_rounding_instructions : rounding_instructions) * (4 * a + 2 * b)
            : 0;
    return {.instructions =
                products +
                (problem_.weight_gradient() ? gradient_fragment_instructions : fragment_instructions) * (a + b) +
                rounding,
            .shared_clocks = fragment_weight * (4 * a * conflicts + 2 * b),
            .matrix_clocks = atom_clocks(problem_.chip(), products)};
  }

  TileWork forward_work(const PatchShape& shape) const {
    const tile::WindowShape& window = shape.window;
    const tile::WindowAxis height = shape.height();
    const tile::WindowAxis width = shape.width();
    const int phases = height.phases * width.phases;
    const int packs = window.input.segment_width / window.input.pack();
    const double line_packs = ceil_div(width.taps * packs, width.phases);
    const bool has_half_steps = signature_.target.vendor == Vendor::nvidia && on_matrix_cores();
    const double planes = window.depth.taps * problem_.depth_share();
    const double steps = planes * width.phases * (has_half_steps ? line_packs / 2 : std::ceil(line_packs / 2));
    const double input_rows = std::min(height.phases * height.extent(shape.rows), shape.rows * height.taps);
    const double across = shape.wave_outputs() / 8.0;
    const double jobs = shape.jobs();
    TileWork work = atom_work(jobs * steps * height.taps * shape.rows * shape.atoms_m * across,
                              jobs * steps * input_rows * shape.atoms_m, jobs * steps * height.taps * across,
                              std::gcd(width.stride, 8));
    work.code = work.instructions / (jobs * planes);
    work.chained = ceil_div(shape.jobs(), shape.waves(wave_size_)) * phases * planes;
    const double atoms = jobs * phases * window.depth.phases * shape.rows * shape.atoms_m * across;
    work.instructions += atoms * (shape.packed_phases ? unpack_instructions : put_instructions) +
                         jobs * (job_instructions + plane_instructions * phases * planes);
    work.shared_clocks +=
        put_weight * atoms * problem_.element() * std::gcd(window.width.phases, 8) * (1 + shape.packed_phases);
    work.busy_waves = jobs / ceil_div(shape.jobs(), shape.waves(wave_size_));
    return work;
  }

  TileWork gradient_work(const PatchShape& shape) const {
    const tile::WindowAxis& height = shape.window.height;
    const int pieces = shape.strips() * shape.jobs_down();
    const double jobs = pieces * shape.tasks();
    const double across = shape.wave_outputs() / 8.0;
    const double inputs = jobs * std::min(height.extent(shape.rows), shape.rows * height.taps) * shape.atoms_m;
    TileWork work = atom_work(jobs * height.taps * shape.rows * shape.atoms_m * across, inputs,
                              jobs * shape.rows * across, std::gcd(shape.window.width.stride, 8));
    const bool straddles = shape.strips() > 1 && shape.window.width.positions % shape.strip() != 0;
    if (straddles && !on_matrix_cores()) work.instructions += straddling_instructions * inputs;
    work.code = work.instructions / jobs;
    work.instructions += jobs * (gradient_job_instructions + gradient_atom_instructions * shape.atoms_m);
    work.busy_waves = jobs / ceil_div(pieces, shape.waves(wave_size_) / shape.tasks());
    work.chained = jobs / work.busy_waves;
    return work;
  }

  WindowProblem problem_;
  const Signature& signature_;
  AtomShape atom_;
  int wave_size_;
  int inputs_;  // of each group, on the side that is read
  int outputs_;
};

}  // namespace

template <>
Opened<PatchAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip) {
  if (const Rule rule = WindowProblem::refusal(problem, chip)) return rule;
  const std::int64_t narrow = std::min(signature.group_inputs, signature.group_outputs);
  if (narrow > 96 || std::max(signature.group_inputs, signature.group_outputs) > widest_group) {
    return Rule("a group has up to 96 channels on one side and 512 on the other");
  }
  if (signature.pass == Pass::backward_data && signature.stride[1] * signature.stride[2] > most_phases) {
    return Rule("a plane has up to 16 stride phases");
  }
  return std::make_unique<PatchFamily>(std::get<ConvProblem>(problem), signature, chip);
}

}  // namespace convolt
