// What every device promises, for every family and for more than the candidate that would be chosen.
#include "support/conformance.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "convolt/text.hpp"
#include "problem/conv.hpp"
#include "select/stock.hpp"
#include "support/layers.hpp"

namespace convolt::test {
namespace {

class Conformance : public testing::TestWithParam<std::string> {
 protected:
  /// Changes a drawn layer, and says how to check it.
  using Variation = std::function<CheckOptions(Layer&)>;

  /// AMD's simulators share all but the atoms with NVIDIA's, and get fewer kernels.
  Trials trials(int kernels) const {
    return {device, scaled(kernels * (device.simulated.vendor == Vendor::amd ? 1 : 2))};
  }

  /// The best candidate or a random one of each family; on the CPU, all.
  std::vector<Algorithm> draw(const std::vector<Algorithm>& candidates) {
    if (device.kind == DeviceKind::cpu) return candidates;
    std::map<std::size_t, std::vector<Algorithm>> families;
    for (const Algorithm& algorithm : candidates) families[algorithm.index()].push_back(algorithm);
    std::vector<Algorithm> drawn;
    for (const auto& [index, family] : families) {
      // The family that takes everything would otherwise use up the kernels.
      const bool fallback = family_of(family[0]) == GemmAlgorithm::family && families.size() > 1;
      if (fallback && !random.one_in(3)) continue;
      drawn.push_back(family[random.one_in(2) ? 0 : random.between(0, std::ssize(family) - 1)]);
    }
    return drawn;
  }

  void expect_right_on_layers(Trials trials, const Variation& vary, double most = 6e6) {
    const int first = static_cast<int>(random.between(0, 14));
    for (int index = 0; index < scaled(60) && trials.has_room(); ++index) {
      Layer layer = random_layer(random, first + index);
      CheckOptions check = vary(layer);
      check.effort = 4e6;
      std::vector<Algorithm> algorithms;
      for (int size = 0; size < (layer.views ? 1 : 2); ++size) {
        const Problem problem = random_problem(random, layer, most);
        const std::vector<Algorithm> candidates = trials.candidates(problem);
        if (size == 0) algorithms = draw(candidates);
        check.data = (index + size) % 2 == 0 ? Data::integer : Data::real;
        trials.add(problem, algorithms, check);
      }
    }
    trials.expect_right();
  }

  /// The candidate that would be chosen, for each pass of each line.
  static void expect_right_on_lines(Trials trials, std::initializer_list<const char*> lines) {
    for (const char* line : lines) {
      for (const ListedProblem& listed : parse_line(line)) {
        std::vector<Algorithm> best = trials.candidates(listed.problem);
        best.resize(std::min<std::size_t>(best.size(), 1));
        trials.add(listed.problem, best);
      }
    }
    trials.expect_right();
  }

  /// The best candidate of one kind, which must exist, for each pass of a line.
  template <class Family>
  static void add_kind(Trials& trials, const std::string& line, bool (*wanted)(const Family&) = nullptr) {
    if (!under_test(Family::family)) return;
    for (const ListedProblem& listed : parse_line(line)) {
      const std::vector<Algorithm> candidates = trials.candidates(listed.problem);
      const auto found = std::ranges::find_if(candidates, [&](const Algorithm& algorithm) {
        return std::holds_alternative<Family>(algorithm) && (wanted == nullptr || wanted(std::get<Family>(algorithm)));
      });
      ASSERT_NE(found, candidates.end()) << "no such candidate of " << Family::family << ": " << line;
      trials.add(listed.problem, {*found}, {.effort = 4e6});
    }
  }

  /// The families that have a path of their own for large tensors. The others always hold addresses in 64 bits.
  static void add_gemm_and_norm(Trials& trials) {
    add_kind<GemmAlgorithm>(trials, "conv n=2 c=32 k=40 input=13x9 filter=3x3 stride=2 pad=1 dtype=bf16");
    add_kind<GemmAlgorithm>(trials, "einsum a=mk b=kn out=mn extents=m:24,n:40,k:2000",
                            [](const GemmAlgorithm& gemm) { return gemm.splits > 1; });
    add_kind<NormAlgorithm>(trials, "batchnorm shape=3x16x9x11 dtype=f16");
  }

  /// Each test on each device draws its own problems.
  static std::uint64_t stream() {
    std::uint64_t hash = 0;
    for (const char letter : std::string(testing::UnitTest::GetInstance()->current_test_info()->name()))
      hash = hash * 31 + letter;
    return hash;
  }

  const Device device = parse_device(GetParam());
  Random random{stream()};
};

TEST_P(Conformance, EachFamilyIsRightInEachPass) {
  if (device.kind == DeviceKind::cpu) GTEST_SKIP() << "the CPU has one family";
  Trials all = trials(100);
  add_gemm_and_norm(all);
  add_kind<PatchAlgorithm>(all, "conv n=2 c=32 k=32 groups=8 input=17x19 filter=3x3 pad=1 dtype=f16",
                           [](const PatchAlgorithm& patch) { return patch.merged_groups > 1; });
  add_kind<DepthwiseAlgorithm>(all, "conv n=2 c=24 k=24 groups=24 input=17x19 filter=3x3 stride=2 pad=1");
  add_kind<BandedAlgorithm>(all, "conv n=2 c=16 k=16 groups=16 input=17x19 filter=7x7 pad=3 dtype=bf16");
  all.expect_right();
}

TEST_P(Conformance, AnyShapeIsRightAndRepeatable) {
  expect_right_on_layers(trials(10), [](Layer&) { return CheckOptions{}; });
}

TEST_P(Conformance, AnyStridesAndAlignmentAreRight) {
  expect_right_on_layers(trials(6), [&](Layer& layer) {
    layer.views = true;
    if (random.one_in(3)) layer.epilogue = random_epilogue(random);
    return CheckOptions{};
  });
}

TEST_P(Conformance, MixedLayoutsAreRight) {
  expect_right_on_layers(trials(6), [](Layer& layer) {
    layer.mixed = true;
    return CheckOptions{};
  });
}

TEST_P(Conformance, EpiloguesAreRightInPlaceToo) {
  expect_right_on_layers(trials(5), [&](Layer& layer) {
    layer.epilogue = random_epilogue(random);
    return CheckOptions{.in_place = random.one_in(2)};
  });
}

TEST_P(Conformance, WeightGradientsBringTheirBiasGradients) {
  expect_right_on_layers(trials(6), [&](Layer& layer) {
    layer.pass = Pass::backward_weights;
    layer.with_dbias = true;
    layer.views = random.one_in(4);
    layer.mixed = random.one_in(4);
    return CheckOptions{};
  });
}

TEST_P(Conformance, NoWorkspaceIsEnough) {
  Trials without = trials(4);
  without.workspace_limit = 0;
  expect_right_on_layers(std::move(without), [&](Layer& layer) {
    if (random.one_in(2)) layer.pass = Pass::backward_weights;
    return CheckOptions{};
  });
}

TEST_P(Conformance, NanAndInfinityReachOnlyTheOutputsThatDependOnThem) {
  expect_right_on_layers(trials(5), [](Layer& layer) {
    // A factor that meets the other's padding is left finite: that product is unspecified.
    const bool in_y =
        layer.pass == Pass::backward_data || (layer.pass == Pass::backward_weights && layer.geometry.transposed);
    return CheckOptions{.non_finite = in_y ? 2 : 0};
  });
}

TEST_P(Conformance, TensorsPastTheOffsetLimitAreRight) {
  if (device.kind == DeviceKind::cpu) GTEST_SKIP() << "the CPU's offsets have 64 bits";
  Trials limited = trials(100);
  limited.chip.offset_limit = 1 << 10;
  add_gemm_and_norm(limited);
  limited.expect_right();
  limited = trials(2);
  limited.chip.offset_limit = 1 << 16;
  expect_right_on_layers(std::move(limited), [](Layer&) { return CheckOptions{}; }, 2e7);
}

TEST_P(Conformance, EveryCandidateIsRight) {
  std::vector<std::pair<Problem, Algorithm>> all;
  Trials every = trials(6);
  for (const char* line : {"conv n=2 c=64 k=72 input=9x13 filter=3x3 pad=1 dtype=bf16",
                           "conv n=2 c=32 k=32 groups=32 input=17x19 filter=3x3 pad=1 dtype=bf16",
                           "conv n=2 c=32 k=32 groups=4 input=17x19 filter=3x3 stride=2 pad=1 dtype=f16",
                           "conv n=2 c=3 k=16 input=4x12x16 filter=3 pad=1 dtype=tf32 layout=nchw",
                           "conv n=3 c=20 k=36 input=50 filter=3 dtype=f32"}) {
    for (const ListedProblem& listed : parse_line(line)) {
      for (const Algorithm& algorithm : every.candidates(listed.problem)) all.emplace_back(listed.problem, algorithm);
    }
  }
  // In a random order, so that too few kernels make a fair sample; CONVOLT_TEST_SCALE makes room for all.
  for (std::size_t left = all.size(); left > 0; --left) {
    std::swap(all[left - 1], all[random.between(0, static_cast<std::int64_t>(left) - 1)]);
    every.add(all[left - 1].first, {all[left - 1].second}, {.data = Data::integer, .effort = 2e6});
  }
  every.expect_right();
}

TEST_P(Conformance, GeneralKernelsAreRight) {
  if (device.kind == DeviceKind::cpu || !under_test(GemmAlgorithm::family)) GTEST_SKIP() << "they are the GEMM's";
  Trials general = trials(3);
  for (int index = 0; index < scaled(30); ++index) {
    Layer layer = random_layer(random, index);
    layer.dtype = DataType::bf16;
    general.add(random_problem(random, layer, 2e5), {general_algorithms()[index % 2 * 5]}, {.data = Data::integer});
  }
  general.expect_right();
}

TEST_P(Conformance, EmptyTensorsAndBiasGradientsAreRight) {
  expect_right_on_lines(
      trials(100),
      {"conv n=0 c=4 k=4 input=5x5 filter=3 pass=fwd,bwd,wrw,bias", "conv n=2 c=0 k=4 input=5x5 filter=3 terms=bias",
       "conv n=3 c=4 k=10 input=9x7 filter=1 pass=bias dtype=bf16", "einsum a=mk b=kn out=mn extents=m:3,n:5,k:0"});
}

TEST_P(Conformance, ContractionsAreRight) {
  Trials some = trials(3);
  for (int index = 0; index < scaled(40) && some.has_room(); ++index) {
    std::string line =
        random.pick({"einsum a=mk b=nk out=mn", "einsum a=km b=kn out=nm", "einsum a=bmk b=bkn out=bmn",
                     "einsum a=mkb b=nkb out=mnb", "einsum a=bkm b=nkb out=mn", "einsum a=mb b=nk out=kmnb"});
    line += " extents=b:" + std::to_string(random.between(1, 4));
    for (const char* extent : {",m:", ",n:", ",k:"}) line += extent + std::to_string(random.pick({1, 7, 16, 40, 72}));
    line += random.pick({" dtype=bf16", " dtype=f16", " dtype=tf32", " dtype=f32"});
    auto problem =
        std::get<ContractionProblem>(parse_problem(line + (random.one_in(3) ? random_epilogue(random) : "")));
    for (View* view : {&problem.a, &problem.b, &problem.e}) {
      if (random.one_in(3)) *view = distorted(random, *view, problem.dtype, view != &problem.e);
    }
    some.add(problem, draw(some.candidates(problem)), {.effort = 4e6});
  }
  some.expect_right();
}

INSTANTIATE_TEST_SUITE_P(On, Conformance, testing::ValuesIn(test_devices()), [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, ':', '_');
  return name;
});

}  // namespace
}  // namespace convolt::test
