// Lays a task out for the copy engine and wgmma: the boxes that tiles cover, and the shape of each stage.
#pragma once

#include <map>

#include "convolt/algorithms/gemm.hpp"
#include "families/gemm/boxes.hpp"
#include "families/gemm/shapes.cuh"

namespace convolt::gemm {

/// An axis of pixels and an axis of taps that move the same bound of the windowed operand.
struct Window {
  const FormAxis* pixels;
  const FormAxis* taps;
};

struct HopperLayout {
  struct Side {
    Digits digits;
    bool flat = true;  // tiles are runs of the axes as they are, not boxes
  };

  std::array<Side, 2> sides;
  Digits k_inside;  // one step's box
  Digits k_steps;   // if an operand is held, its taps come first
  int held = -1;
  int im2col = -1;
  std::int64_t taps = 1;  // steps that the held operand's stage serves
  double share = 1;       // of the steps, those that are not skipped for reading only padding

  std::array<Dimensions, 2> inputs;
  std::array<tile::gemm::Feed, 2> feeds{};  // not yet placed in shared memory
  std::array<int, tile::gemm::HopperShape::max_blocks> block_offsets{};
};

/// wgmma's description of a matrix in shared memory, all in bytes. `leading` separates an MN-major matrix's slabs.
tile::u64 matrix_descriptor(int width, std::int64_t leading, std::int64_t between_cores);

/// Not thread-safe: it remembers the boxes that it has chosen.
class HopperLayouts {
 public:
  /// Orders the task's axes; the task must then stay where it is.
  explicit HopperLayouts(Task& task);

  /// Set if no algorithm can serve the task.
  Rule broken() const { return broken_; }
  tile::Major major(int operand) const { return majors_[operand]; }
  /// The operand that `Gather` speaks of, or -1.
  int windowed() const { return windowed_; }
  /// Those along which a halo serves more than one tap.
  const std::vector<Window>& windows() const { return windows_; }
  /// The axis of k that a K-major operand is contiguous along, or null.
  const FormAxis* lead_k() const { return lead_k_; }

  Rule lay_out(HopperLayout& layout, const GemmAlgorithm& algorithm) const;

  /// E's dimensions, if the copy engine can store it in boxes of these many rows and columns.
  std::optional<Dimensions> stores(const HopperLayout& layout, bool transposed, int rows, int columns) const;

  /// Whether E's own bounds exclude the indices past an axis's end.
  bool is_clipped(const FormAxis& axis) const;

 private:
  struct Rows {
    PricedBox box;
    std::vector<Window> halo;
  };

  const Rows& rows_for(int operand, int count, Gather gather) const;
  Rule tile_k(HopperLayout& layout, const GemmAlgorithm& algorithm, Window& strip) const;
  Rule feed_k_major(HopperLayout& layout, const GemmAlgorithm& algorithm, int operand) const;
  Rule feed_mn_major(HopperLayout& layout, const GemmAlgorithm& algorithm, int operand, const Window& strip) const;
  Dimensions dimensions(const HopperLayout& layout, int operand) const;
  double halo_of(const Window& window) const;

  const Task& task_;
  Rule broken_;
  std::array<tile::Major, 2> majors_{};
  std::array<bool, 2> one_run_{};  // an operand's side is one dimension
  const FormAxis* lead_k_ = nullptr;
  int windowed_ = -1;
  std::vector<Window> windows_;
  mutable std::map<std::tuple<int, int, Gather>, Rows> rows_;
};

}  // namespace convolt::gemm
