// The choices of the `gemm` family, and the rules that they must keep.
#pragma once

#include "convolt/signature.hpp"

namespace convolt {

/// `portable` runs anywhere. The others are Hopper's: two warpgroups split one tile's rows, or take tiles in turn.
enum class Pipeline { portable, cooperative, ping_pong };
constexpr auto enumerators(Pipeline) { return spelled("portable", "cooperative", "ping_pong"); }

/// How the copy engine reads a convolution's pixels: a box of them for each tap; a run of them for each tap, which
/// wraps over rows and images; or one box with a halo along one axis or two, which serves all the taps along them.
enum class Gather { box, im2col, strip, patch };
constexpr auto enumerators(Gather) { return spelled("box", "im2col", "strip", "patch"); }

/// Whether an operand goes through the workspace, and which of its axes is contiguous there.
enum class Repack { none, k_major, mn_major };
constexpr auto enumerators(Repack) { return spelled("none", "k_major", "mn_major"); }

/// The universal GEMM.
struct GemmAlgorithm {
  static constexpr std::string_view family = "gemm";

  Pipeline pipeline = Pipeline::portable;
  int tile_m = 64;
  int tile_n = 64;
  int tile_k = 32;
  int splits = 1;        // of the reduction; a second kernel adds them up in a fixed order
  bool swapped = false;  // B supplies the tile's rows, and A its columns

  // The portable pipeline's.
  int waves_m = 2;
  int waves_n = 2;
  int stages = 2;
  bool general = false;  // loads single elements, so that one kernel serves any alignment and padding

  // Hopper's; they take as many stages as fit.
  Gather gather = Gather::box;
  bool sums_bias = false;  // where a weight gradient is asked for `dbias` too, take it from the same tiles if possible

  Repack repack_a = Repack::none;
  Repack repack_b = Repack::none;
  bool repack_e = false;
  int bands = 1;  // of a padded axis of k, which are repacked side by side as if they were more images

  /// Calls `visit(name, field)` for each field. Descriptions and tuning records are made from this.
  static constexpr void fields(auto& self, auto&& visit) {
    visit("pipeline", self.pipeline);
    visit("tile_m", self.tile_m);
    visit("tile_n", self.tile_n);
    visit("tile_k", self.tile_k);
    visit("splits", self.splits);
    visit("swapped", self.swapped);
    if (self.pipeline == Pipeline::portable) {
      visit("waves_m", self.waves_m);
      visit("waves_n", self.waves_n);
      visit("stages", self.stages);
      visit("general", self.general);
    } else {
      visit("gather", self.gather);
      visit("sums_bias", self.sums_bias);
    }
    visit("repack_a", self.repack_a);
    visit("repack_b", self.repack_b);
    visit("repack_e", self.repack_e);
    visit("bands", self.bands);
  }

  friend constexpr bool operator==(const GemmAlgorithm&, const GemmAlgorithm&) = default;
};

constexpr Rule broken_rule(const Signature& signature, const GemmAlgorithm& algorithm) {
  const auto among = [](int value, int low, int high, int multiple) {
    return value >= low && value <= high && value % multiple == 0;
  };
  const int atom_k = atom_shape(signature.target, signature.dtype).k;
  if (!signature.target.is_gpu()) return "the target must be a GPU";
  if (!among(algorithm.splits, 1, 4096, 1)) return "splits must be from 1 to 4096";
  if (!among(algorithm.tile_m, 16, 256, 16) || !among(algorithm.tile_n, 16, 256, 16)) {
    return "a tile's sides must be multiples of 16, up to 256";
  }
  if (!among(algorithm.tile_k, atom_k, 128, atom_k)) return "tile_k must be whole atoms, up to 128";
  if (!among(algorithm.bands, 1, 256, 1)) return "bands must be from 1 to 256";
  if (algorithm.bands > 1 && (algorithm.repack_a != Repack::k_major || algorithm.repack_b != Repack::k_major)) {
    return "bands need both inputs repacked K-major";
  }

  if (algorithm.pipeline != Pipeline::portable) {
    if (!signature.target.has_wgmma()) return "Hopper's pipelines need sm_90";
    if (signature.dtype == DataType::f32) return "wgmma has no true f32";
    const int warpgroups = algorithm.pipeline == Pipeline::cooperative ? 2 : 1;
    if (algorithm.tile_m % (64 * warpgroups) != 0) return "a warpgroup's rows must be a multiple of 64";
    if (algorithm.tile_m * algorithm.tile_n > warpgroups * 128 * 192) return "a thread holds at most 192 sums";
    return {};
  }

  for (const int size : {algorithm.tile_m, algorithm.tile_n, algorithm.tile_k, algorithm.waves_m, algorithm.waves_n}) {
    if (size < 1 || size > 128 || (size & (size - 1)) != 0) return "tiles and waves must be powers of two, up to 128";
  }
  if (algorithm.tile_m < 16 * algorithm.waves_m || algorithm.tile_n < 16 * algorithm.waves_n) {
    return "a wave needs at least 16 rows and 16 columns";
  }
  const int threads = algorithm.waves_m * algorithm.waves_n * signature.target.wave_size();
  if (threads < 128 || threads > 512) return "a block must have from 128 to 512 threads";
  if (!among(algorithm.stages, 2, 8, 1)) return "stages must be from 2 to 8";
  if (algorithm.gather != Gather::box) return "only Hopper's pipelines choose a gather";
  return {};
}

}  // namespace convolt
