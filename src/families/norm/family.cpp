// The `norm` family: normalisation, and a convolution's bias gradient, on a GPU.
#include "families/family.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "families/norm/schedule.hpp"

namespace convolt {
namespace norm {
namespace {

constexpr i64 largest_plane = 1024;  // pixels, past which `planes` has more columns than it can pay for

class NormFamily final : public Family<NormAlgorithm> {
 public:
  NormFamily(const LoweredNorm& norm, const Chip& chip) : norm_(norm), chip_(chip) {
    const bool needs_x =
        !is_backward(norm.pass) || has_two_passes(norm) || norm.dscale || norm.activation.kind != Activation::identity;
    if (!needs_x) norm_.x = {};
    if (is_empty()) return;
    for (const NormWalk walk : {NormWalk::channels, NormWalk::pixels, NormWalk::planes}) {
      for (int vector = 16 / size_of(norm.dtype); vector > 0; vector /= 2) {
        if (auto geometry = arrange(norm_, walk, vector)) geometries_.push_back(*std::move(geometry));
      }
    }
  }

  std::vector<NormAlgorithm> proposals() const override {
    if (is_empty()) return {{}};
    std::vector<NormAlgorithm> list;
    for (const Geometry* geometry : promising_geometries()) {
      propose_split(*geometry, list);
      propose_whole(*geometry, list);
    }
    // Any problem can go one element at a time, with no workspace.
    const auto frugal = [&](const NormAlgorithm& algorithm) {
      const Estimate cost = estimate(algorithm);
      return !cost.broken && cost.workspace == 0;
    };
    if (std::ranges::none_of(list, frugal)) propose_whole(*find(list[0].walk, 1), list);
    return list;
  }

  Estimate estimate(const NormAlgorithm& algorithm) const override {
    const Geometry* geometry = find(algorithm.walk, algorithm.vector);
    if (geometry == nullptr) return {.broken = "vectors must fill the axis that they lie along"};
    const Schedule launches = schedule_of(*geometry, algorithm);
    if (launches.broken) return {.broken = launches.broken};
    return {.microseconds = microseconds(*geometry, launches, chip_), .workspace = launches.workspace};
  }

  Program build(const NormAlgorithm& algorithm) const override {
    const Geometry& geometry = *find(algorithm.walk, algorithm.vector);
    return build_program(norm_, geometry, schedule_of(geometry, algorithm));
  }

 private:
  bool is_empty() const { return norm_.count() == 0; }

  const Geometry* find(NormWalk walk, int vector) const {
    static const Geometry nothing;
    if (is_empty()) return &nothing;
    const auto found = std::ranges::find_if(
        geometries_, [&](const Geometry& geometry) { return geometry.walk == walk && geometry.vector == vector; });
    return found == geometries_.end() ? nullptr : &*found;
  }

  Schedule schedule_of(const Geometry& geometry, const NormAlgorithm& algorithm) const {
    return is_empty() ? schedule_empty(norm_, chip_) : schedule(norm_, geometry, algorithm, chip_);
  }

  /// For each walk that follows the leading tensor's memory, the longest vectors that it can be read in; and where
  /// those are ragged, repeated or too long for another tensor, the longest that are not.
  std::vector<const Geometry*> promising_geometries() const {
    const int lead = norm_.x ? tile::norm_x : tile::norm_dy;
    const auto pitch = [&](const Geometry& geometry) {
      const Axis& along = geometry.across() ? geometry.column_axes[0] : geometry.step_axes[0];
      return along.size == 1 ? INT64_MAX : std::max<i64>(along.strides[lead], 1);
    };
    const auto is_useful = [&](const Geometry& geometry) {
      if (geometry.walk != NormWalk::planes) return true;
      if (norm_.mode == NormMode::per_activation) return true;
      return norm_.pixels() > 1 && norm_.pixels() <= largest_plane && norm_.mode == NormMode::spatial;
    };
    i64 closest = INT64_MAX;
    for (const Geometry& geometry : geometries_) {
      if (is_useful(geometry)) closest = std::min(closest, pitch(geometry));
    }

    std::vector<const Geometry*> list;
    std::array<int, 3> proposed{};
    std::array<bool, 3> settled{};
    for (const Geometry& geometry : geometries_) {
      const auto walk = static_cast<std::size_t>(geometry.walk);
      if (!is_useful(geometry) || pitch(geometry) != closest || settled[walk]) continue;
      if (geometry.access[lead] != tile::NormAccess::vector) continue;
      settled[walk] = !geometry.ragged && geometry.repeats == 1 &&
                      !std::ranges::contains(geometry.access, tile::NormAccess::strided);
      if (settled[walk] || proposed[walk]++ == 0) list.push_back(&geometry);
    }
    return list;
  }

  NormAlgorithm base(const Geometry& geometry) const {
    return {
        .walk = geometry.walk, .vector = geometry.vector, .unroll = geometry.vector * size_of(norm_.dtype) < 8 ? 8 : 4};
  }

  /// Numbers of lanes that keep a block's threads busy, each a multiple of `unit`.
  static std::set<int> lane_choices(const Geometry& geometry, const NormAlgorithm& algorithm, i64 unit) {
    const i64 all = geometry.columns() / geometry.thread_columns();
    std::set<int> choices;
    const auto add = [&](i64 lanes) {
      lanes = std::min(tile::round_up(std::min(lanes, all), unit), algorithm.threads / unit * unit);
      choices.insert(static_cast<int>(lanes));
    };
    const i64 filling =
        algorithm.threads / std::bit_ceil<tile::u64>(tile::ceil_div(geometry.steps(), algorithm.unroll));
    add(std::max<i64>(filling, 1));
    if (!geometry.across()) {
      add(std::max<i64>(4 * filling, 1));
      return choices;
    }
    for (const i64 bytes : {2, 4, 8, 16, 32, 128}) add(bytes);
    add(all);
    return choices;
  }

  void propose_split(const Geometry& geometry, std::vector<NormAlgorithm>& list) const {
    NormAlgorithm algorithm = base(geometry);
    const i64 all = geometry.columns() / geometry.thread_columns();
    const bool applies = has_two_passes(norm_) || norm_.pass == NormPass::infer;
    for (const int lanes : lane_choices(geometry, algorithm, geometry.repeats > 1 ? all : 1)) {
      if (geometry.across() && lanes < std::min<i64>(all, 8)) continue;
      algorithm.lanes = lanes;
      for (const int blocks : {2, 3, 4, 16}) {
        algorithm.blocks = blocks;
        for (const int slabs : {0, 1, 2, 4}) {
          algorithm.slabs = slabs;
          if (slabs > 0 && (!applies || (norm_.pass == NormPass::infer && blocks != 4))) continue;
          for (const NormSchedule schedule : {NormSchedule::split, NormSchedule::finished}) {
            algorithm.schedule = schedule;
            if (schedule == NormSchedule::split || has_two_passes(norm_)) list.push_back(algorithm);
          }
        }
      }
    }
  }

  void propose_whole(const Geometry& geometry, std::vector<NormAlgorithm>& list) const {
    const bool parameters = norm_.dscale || norm_.dbias;
    if (geometry.repeats > 1 || !(has_two_passes(norm_) || parameters)) return;
    const i64 span = has_two_passes(norm_) ? statistic_span(norm_, geometry) : geometry.channel_columns;
    const i64 unit = span / std::gcd(span, geometry.thread_columns());
    NormAlgorithm algorithm = base(geometry);
    for (const int threads : {256, 512}) {
      algorithm.threads = threads;
      std::set<int> choices = lane_choices(geometry, algorithm, unit <= threads ? unit : 1);
      if (!geometry.across()) choices.insert(1);
      for (const int lanes : choices) {
        algorithm.lanes = lanes;
        algorithm.schedule = NormSchedule::whole;
        const i64 owners = geometry.samples.size *
                           tile::ceil_div(geometry.columns(), std::max(span, i64{lanes} * geometry.thread_columns()));
        const i64 slabs = geometry.steps() * lanes / (threads * algorithm.unroll);
        for (algorithm.cluster = chip_.target.has_tma() ? 8 : 1; algorithm.cluster > 1; algorithm.cluster /= 2) {
          const i64 blocks = owners * algorithm.cluster;
          if (algorithm.cluster <= slabs && 3 * blocks > chip_.multiprocessors && blocks < 16 * chip_.multiprocessors)
            list.push_back(algorithm);
        }
        list.push_back(algorithm);
        algorithm.schedule = NormSchedule::whole_twice;
        if (parameters && has_two_passes(norm_) && norm_.mode == NormMode::group) list.push_back(algorithm);
      }
    }
  }

  LoweredNorm norm_;
  const Chip& chip_;
  std::vector<Geometry> geometries_;  // by walk, longest vectors first
};

}  // namespace
}  // namespace norm

template <>
Opened<NormAlgorithm> open_family(const Problem& problem, const Signature& signature, const Chip& chip) {
  if (const Rule rule = broken_rule(signature, NormAlgorithm{})) return rule;
  const auto* conv = std::get_if<ConvProblem>(&problem);
  return std::make_unique<norm::NormFamily>(conv ? lower_bias_gradient(*conv) : lower(std::get<NormProblem>(problem)),
                                            chip);
}

}  // namespace convolt
