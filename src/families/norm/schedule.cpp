// Divides a normalisation among kernels, blocks and threads.
#include "families/norm/schedule.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace convolt::norm {
namespace {

using tile::ceil_div;
using tile::NormAccess;
using tile::Radix;

constexpr i64 longest_part = 256;  // slabs: longer sums in f32 would drift
constexpr int finish_threads = 256;

/// Threads to add up each of `outputs` sums of `items`, each taking about four.
int team_bits_for(int threads, i64 outputs, i64 items) {
  const tile::u64 useful = std::bit_ceil<tile::u64>(ceil_div(items, 4));
  return std::countr_zero(std::min(useful, std::bit_floor<tile::u64>(std::max<i64>(1, threads / outputs))));
}

/// A little more than the compiler needs, so that capping them there spills none.
int registers_of(Kind kind, const tile::NormShape& shape) {
  const int loaded = shape.unroll * shape.inputs() * ceil_div(shape.vector_bytes(), 4);
  const bool activated = shape.activation != Activation::identity;
  const int terms = shape.backward ? 3 + 2 * activated + (kind == Kind::whole) : 3;
  const int indices = shape.unroll * shape.step_axes() * (1 + shape.wide);
  const bool by_element = shape.ragged || std::ranges::contains(shape.access, NormAccess::strided);
  return 20 + loaded + terms * shape.thread_columns() + indices + 16 * (shape.wide + by_element) +
         (kind == Kind::whole ? 20 : 0);
}

bool needs_wide(const LoweredNorm& norm, const Chip& chip) {
  i64 largest = norm.count();
  for (const NormTensor& tensor : tensors_of(norm)) largest = std::max(largest, span_of(norm, tensor));
  return largest > chip.offset_limit * 3 / 8;  // the last slabs of all splits can count twice as far as there are steps
}

Stage finish_stage(tile::NormShape like, tile::NormFolding folding, i64 samples) {
  folding.team_bits = team_bits_for(finish_threads, 1, folding.items);
  const i64 strips = ceil_div(folding.statistics, finish_threads >> folding.team_bits);
  return {.kind = Kind::finish,
          .shape = {.backward = like.backward, .wide = like.wide, .threads = finish_threads},
          .tiling = {.cluster = Radix::of(1), .strips = Radix::of(strips)},
          .folding = folding,
          .blocks = strips * samples,
          .shared_bytes = tile::norm_wave_bytes,
          .uses_partials = true,
          .publishes = true};
}

class Scheduler {
 public:
  Scheduler(const LoweredNorm& norm, const Geometry& geometry, const NormAlgorithm& algorithm, const Chip& chip)
      : norm_(norm), geometry_(geometry), algorithm_(algorithm), chip_(chip) {
    // Whole cache lines in each round of a block's loads, where that idles few threads.
    rows_ -= rows_ % (rows_ >= 32 ? 8 : rows_ >= 8 ? 2 : 1);
    slabs_ = ceil_div(geometry.steps(), rows_ * algorithm.unroll);
  }

  Schedule run() && {
    const bool whole = algorithm_.schedule == NormSchedule::whole || algorithm_.schedule == NormSchedule::whole_twice;
    result_.broken = whole ? schedule_whole() : schedule_split();
    for (const Stage& stage : result_.stages) {
      if (stage.blocks > INT32_MAX) result_.broken = "a launch must have under 2^31 blocks";
      if (stage.resident_blocks == 0) result_.broken = "a block must fit a multiprocessor";
    }
    return std::move(result_);
  }

 private:
  /// What a fold makes: the totals that the second pass needs, or the parameters' gradients.
  enum class Over { statistics, parameters };

  Rule schedule_whole() {
    const bool twice = algorithm_.schedule == NormSchedule::whole_twice;
    if (!two_passes_ && !parameters_) return "a whole block needs something to add up";
    if (twice && !(two_passes_ && parameters_apart_)) return "only group norm's backward pass can read twice";
    if (geometry_.repeats > 1) return "a whole block's channels must fill whole vectors";
    if (twice || !two_passes_) {
      if (const Rule rule = add_whole(Over::parameters)) return rule;
    }
    if (!two_passes_) return {};
    if (const Rule rule = add_whole(Over::statistics)) return rule;
    if (parameters_apart_ && !twice) {
      result_.stages.back().uses_partials = true;
      reserve_partials();
      add_finish(Over::parameters);
    }
    return {};
  }

  Rule schedule_split() {
    const bool finished = algorithm_.schedule == NormSchedule::finished;
    if (finished && !two_passes_) return "only two passes can have a kernel between them";
    if (geometry_.repeats > 1 && strip_ < columns_) return "repeated channels must lie in one block";
    const i64 wanted = algorithm_.blocks * chip_.multiprocessors / (ceil_div(columns_, strip_) * samples_);
    splits_ = std::clamp(wanted, ceil_div(slabs_, longest_part), slabs_);

    if (norm_.pass != NormPass::infer) {
      Stage stage = streaming_stage(Kind::partials, splits_);
      stage.uses_partials = two_passes_ || parameters_;
      if (stage.uses_partials) reserve_partials();
      result_.stages.push_back(stage);
    }
    if (finished) {
      Stage& stage = add_finish(Over::statistics);
      stage.uses_totals = true;
      stage.publishes = false;
      result_.workspace += samples_ * stage.folding.statistics * stage.shape.total_bytes();
    }
    if (two_passes_ || norm_.pass == NormPass::infer) {
      Stage stage = streaming_stage(Kind::apply, algorithm_.slabs > 0 ? ceil_div(slabs_, algorithm_.slabs) : splits_);
      stage.uses_partials = two_passes_ && !finished;
      stage.uses_totals = finished;
      stage.publishes = two_passes_ && !parameters_apart_;
      result_.stages.push_back(stage);
    }
    if (parameters_ && (parameters_apart_ || !two_passes_)) add_finish(Over::parameters);
    return {};
  }

  /// `second` if the kernel has a second pass.
  tile::NormShape shape_for(Kind kind, bool second) const {
    const bool frozen = norm_.pass == NormPass::backward_infer;
    tile::NormShape shape{.dtype = norm_.dtype,
                          .backward = is_backward(norm_.pass),
                          .frozen = frozen,
                          .activation = norm_.activation.kind,
                          .across = geometry_.across(),
                          .vector = geometry_.vector,
                          .ragged = geometry_.ragged,
                          .general = geometry_.general(),
                          .wide = wide_,
                          .threads = algorithm_.threads,
                          .unroll = algorithm_.unroll,
                          .streaming = second && algorithm_.streaming};
    std::ranges::copy(geometry_.access, shape.access);
    if (!second && !frozen) shape.access[tile::norm_out] = NormAccess::absent;
    if (kind == Kind::apply) shape.access[tile::norm_dresidual] = NormAccess::absent;
    if (kind == Kind::partials && !shape.backward) {
      shape.activation = Activation::identity;
      shape.access[tile::norm_residual] = NormAccess::absent;
    }
    return shape;
  }

  tile::NormFolding folding_for(Over over) const {
    const bool by_statistic = over == Over::statistics;
    const i64 span = by_statistic ? statistic_span(norm_, geometry_) : geometry_.channel_columns;
    const i64 column_partials = geometry_.repeats * splits_;
    return {.span = Radix::of(span),
            .statistics = columns_ / geometry_.repeats / span,
            .repeats = geometry_.repeats,
            .splits = splits_,
            .channel_partials = Radix::of(geometry_.channel_columns * column_partials),
            .statistic_partials = Radix::of(span * column_partials),
            .items = span * column_partials * (by_statistic ? 1 : samples_),
            .weighted = by_statistic && norm_.mode == NormMode::group && is_backward(norm_.pass)};
  }

  /// Splits take turns, so that together they move through memory in order.
  tile::NormTiling tiling_for(i64 splits) const {
    return {.lanes = algorithm_.lanes,
            .rows = rows_,
            .neighbours = Radix::of(geometry_.across() ? algorithm_.lanes : rows_),
            .cluster = Radix::of(1),
            .strips = Radix::of(ceil_div(columns_, strip_)),
            .splits = Radix::of(splits),
            .block_columns = strip_,
            .owned_strips = Radix::of(1),
            .owned_splits = Radix::of(1),
            .owned_parts = 1,
            .split_pitch = rows_,
            .step_pitch = rows_ * splits,
            .slabs = static_cast<int>(ceil_div(slabs_, splits)),
            .team_bits = team_bits_for(algorithm_.threads, strip_, rows_)};
  }

  /// The cap on registers depends on the shape alone, so that sizes make no new kernels.
  void set_occupancy(Stage& stage) const {
    const int registers = std::clamp(registers_of(stage.kind, stage.shape), 64, 255);
    stage.register_blocks = chip_.resident_blocks(stage.shape.threads, 0, registers);
    stage.resident_blocks = chip_.resident_blocks(stage.shape.threads, stage.shared_bytes, registers);
  }

  Stage streaming_stage(Kind kind, i64 splits) const {
    Stage stage{kind, shape_for(kind, kind == Kind::apply), tiling_for(splits), folding_for(Over::statistics)};
    tile::NormShape& shape = stage.shape;
    if (kind == Kind::apply && algorithm_.slabs > 0) {  // blocks that run one after another each take one piece
      stage.tiling.split_pitch = i64{rows_} * shape.unroll * stage.tiling.slabs;
      stage.tiling.step_pitch = rows_;
    }
    // These activations pass dy or zero, so rounding it into dresidual lost nothing.
    const bool selects = shape.activation == Activation::relu || shape.activation == Activation::clamp;
    if (kind == Kind::apply && norm_.dresidual && selects) {
      stage.dy_is_dresidual = true;
      shape.activation = Activation::identity;
      shape.access[tile::norm_dy] = geometry_.access[tile::norm_dresidual];
      shape.access[tile::norm_residual] = NormAccess::absent;
    }
    const i64 touched = std::min(stage.folding.statistics, ceil_div(strip_, stage.folding.span.size));
    stage.folding.team_bits = team_bits_for(shape.threads, touched, stage.folding.items);
    stage.blocks = stage.tiling.strips.size * splits * samples_;
    const tile::NormMemory memory(shape, algorithm_.lanes);
    stage.shared_bytes = kind == Kind::apply ? memory.columns : memory.kept;
    set_occupancy(stage);
    return stage;
  }

  Rule add_whole(Over over) {
    const bool second = over == Over::statistics;
    const int cluster = algorithm_.cluster;
    splits_ = std::max<i64>(cluster, ceil_div(slabs_, longest_part));
    if (cluster > 1 && (splits_ > cluster || slabs_ < cluster))
      return "a cluster's blocks must each have 1 to 256 slabs";
    Stage stage{Kind::whole, shape_for(Kind::whole, second), tiling_for(splits_), folding_for(over)};
    if (!second && two_passes_) stage.shape.access[tile::norm_dresidual] = NormAccess::absent;
    tile::NormTiling& tiling = stage.tiling;
    const i64 span = stage.folding.span.size;
    if (strip_ % span != 0) {
      if (strip_ > span || span % geometry_.thread_columns() != 0) return "a whole block must have whole statistics";
      tiling.block_columns = span;
      tiling.strips = Radix::of(stage.folding.statistics);
      tiling.owned_strips = Radix::of(ceil_div(span, strip_));
    }
    std::swap(tiling.splits, cluster > 1 ? tiling.cluster : tiling.owned_splits);
    tiling.owned_parts = tiling.owned_strips.size * tiling.owned_splits.size * (second ? 1 : samples_);
    stage.folding.team_bits = team_bits_for(algorithm_.threads, ceil_div(strip_, span), std::min(span, strip_));
    stage.blocks = cluster * tiling.strips.size * (second ? samples_ : 1);
    stage.publishes = !second || !parameters_apart_;
    stage.shared_bytes = tile::NormMemory(stage.shape, algorithm_.lanes).kept;
    set_occupancy(stage);
    if (second && tiling.owned_parts == 1 && stage.resident_blocks > 0) keep_slabs(stage);
    result_.stages.push_back(stage);
    return {};
  }

  /// Shared memory is taken from the first-level cache, and loads in flight need what is left of that.
  void keep_slabs(Stage& stage) const {
    const i64 together = std::min<i64>(stage.resident_blocks, ceil_div(stage.blocks, chip_.multiprocessors));
    const i64 budget =
        std::min<i64>(chip_.shared_per_multiprocessor * 6 / 7 / together - 1024, chip_.target.shared_memory());
    const i64 fitting = (budget - stage.shared_bytes) / stage.shape.slab_bytes();
    stage.tiling.kept_slabs = static_cast<int>(std::clamp<i64>(fitting, 0, stage.tiling.slabs));
    stage.shared_bytes += stage.tiling.kept_slabs * stage.shape.slab_bytes();
  }

  void reserve_partials() {
    const i64 bytes = samples_ * columns_ * splits_ * shape_for(Kind::partials, false).total_bytes();
    result_.workspace = result_.totals_offset = bytes;
  }

  Stage& add_finish(Over over) {
    const i64 samples = over == Over::statistics ? samples_ : 1;
    return result_.stages.emplace_back(finish_stage(shape_for(Kind::finish, false), folding_for(over), samples));
  }

  const LoweredNorm& norm_;
  const Geometry& geometry_;
  const NormAlgorithm& algorithm_;
  const Chip& chip_;
  const bool two_passes_ = has_two_passes(norm_);
  const bool parameters_ = norm_.dscale || norm_.dbias;
  const bool parameters_apart_ = parameters_ && norm_.mode == NormMode::group;  // they cut across the statistics
  const bool wide_ = needs_wide(norm_, chip_);
  const i64 samples_ = geometry_.samples.size;
  const i64 columns_ = geometry_.columns();
  const i64 strip_ = i64{algorithm_.lanes} * geometry_.thread_columns();
  int rows_ = algorithm_.threads / algorithm_.lanes;
  i64 slabs_ = 0;   // of all the steps
  i64 splits_ = 1;  // of the first pass
  Schedule result_;
};

}  // namespace

bool has_two_passes(const LoweredNorm& norm) {
  return norm.pass == NormPass::train || (norm.pass == NormPass::backward && norm.dx);
}

i64 statistic_span(const LoweredNorm& norm, const Geometry& geometry) {
  return geometry.channel_columns * (norm.mode == NormMode::group ? norm.channels / norm.groups : 1);
}

Schedule schedule(const LoweredNorm& norm, const Geometry& geometry, const NormAlgorithm& algorithm, const Chip& chip) {
  return Scheduler(norm, geometry, algorithm, chip).run();
}

Schedule schedule_empty(const LoweredNorm& norm, const Chip& chip) {
  const bool backward = is_backward(norm.pass);
  if (!backward && !norm.mean) return {};
  const i64 outputs = backward ? norm.parameters() : norm.statistics();
  Stage stage =
      finish_stage({.backward = backward, .wide = 2 * outputs > chip.offset_limit}, {.statistics = outputs}, 1);
  stage.uses_partials = false;
  return {.stages = {stage}};
}

}  // namespace convolt::norm
