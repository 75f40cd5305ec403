// The host half of tile/window: lays a convolution out as tiles, boxes and blocks, for the families built on it.
#pragma once

#include <array>
#include <vector>

#include "families/family.hpp"
#include "problem/lowering.hpp"
#include "tile/window/window_shape.cuh"

namespace convolt {

/// The channels that a block has of one side.
struct BoxChannels {
  int channels = 0;  // in each segment
  int width = 0;     // of each segment in shared memory
  int padding = 0;   // bytes after each pixel, to spread pixels over the banks
  bool planar = false;
};

struct BlockChannels {
  int segments = 1;
  BoxChannels input;
  BoxChannels output;
  int output_splits = 1;
  bool folded = false;
  int span = 0;  // if not 0, the input holds whole runs of 16 inputs for each span of this many positions
};

/// A kernel's demands on a multiprocessor.
struct Footprint {
  int shared_bytes = 0;
  int registers = 0;  // of a thread
};

struct WindowGrid {
  std::array<std::int64_t, 3> tiles_along{};  // depth, height, width
  std::int64_t tiles = 0;
  std::int64_t channel_blocks = 0;
  std::int64_t parts = 0;
  std::int64_t partial_sums = 0;
  int resident_blocks = 0;

  std::int64_t blocks() const { return channel_blocks * parts; }
};

/// A convolution as a window sliding over what it reads: over x, or in backward data over dy.
class WindowProblem {
 public:
  /// One side of the pass. For a weight gradient the "output" is dy.
  struct Side {
    ConvTensor tensor;
    std::int64_t group_channels = 0;
    std::array<std::int64_t, 3> sizes{};

    std::int64_t channels = 0;

    /// With each pixel's channels taken as so many columns of one channel.
    Side flattened() const;
    bool planar() const { return tensor.channel != 1 && (tensor.channel == 0 || tensor.spatial[2] < tensor.channel); }
  };

  WindowProblem(const ConvProblem& problem, const Chip& chip);

  /// Why no window kernel can take a problem, if so.
  static Rule refusal(const Problem& problem, const Chip& chip);

  const LoweredConv& conv() const { return conv_; }
  const Chip& chip() const { return chip_; }
  const Side& input() const { return input_; }
  const Side& output() const { return output_; }
  bool backward() const { return conv_.pass == Pass::backward_data; }
  bool weight_gradient() const { return conv_.pass == Pass::backward_weights; }
  int element() const { return size_of(conv_.dtype); }

  /// Of the products along the depth, those that are not skipped for reading padding.
  double depth_share() const { return depth_share_; }

  /// An axis (0 is depth) of a tile with this many positions.
  tile::WindowAxis axis(int index, int positions, int interleaved_axes) const;
  /// The positions that tiles must cover along an axis, in each interleaved turn.
  std::int64_t positions(int index, int interleaved_axes) const;

  tile::WindowShape shape(const WindowTile& tile, const BlockChannels& channels, int threads) const;
  WindowGrid grid(const tile::WindowShape& shape, const Footprint& footprint) const;
  Rule broken_rule(const WindowTile& tile, const tile::WindowShape& shape, const Footprint& footprint) const;
  std::size_t workspace(const WindowGrid& grid) const;
  Program build(const tile::WindowShape& shape, const Footprint& footprint, Kernel kernel) const;

 private:
  /// What limits the way that a box travels.
  struct Travel {
    bool tma = false;
    bool written = false;
    bool planar = false;   // whatever the tensor's strides
    int first_column = 0;  // of the first tile
    int advance = 0;       // columns from one tile to the next
    int most_lead = 16;    // that a planar box which is not transposed has room for
    bool lone = false;     // one tile has the whole width
    bool tight = false;    // the kernel lays a planar box out itself, so the copy engine cannot
  };

  /// The kernel's own, and then the sums of the bias gradient.
  int shared_bytes(const tile::WindowShape& shape, const Footprint& footprint) const;
  bool suits_tma(const Side& side) const;
  int aligned_bytes(const Side& side, std::int64_t length) const;
  tile::BoxShape raw_box(const tile::BoxShape& box, const Side& side, const Travel& travel) const;
  tile::BoxShape unfolded_box(const tile::BoxShape& box, Side side, Travel travel) const;
  tile::FilterShape filter_shape(const BlockChannels& channels) const;
  tile::Place start() const;

  LoweredConv conv_;
  const Chip& chip_;
  Side input_;
  Side output_;
  double depth_share_;
};

}  // namespace convolt
