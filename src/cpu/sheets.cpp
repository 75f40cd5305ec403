// Sorts a normalisation's axes into slices, lines and channels, and stages the tensors whose rows are not contiguous.
#include "cpu/sheets.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "cpu/box.hpp"
#include "cpu/spread.hpp"
#include "cpu/threads.hpp"

namespace convolt::cpu {

Sheets::Sheets(const LoweredNorm& norm, const Kernels& kernels) : kernels_(&kernels), format_(format_of(norm.dtype)) {
  const std::array tensors{norm.x, norm.dy, norm.residual, norm.dy ? norm.dx : norm.y, norm.dresidual};
  std::ranges::transform(tensors, operands_.begin(), &NormTensor::operand);
  const auto axis_of = [&](Index size, auto&& stride) {
    Axis axis{size};
    std::ranges::transform(tensors, axis.strides.begin(),
                           [&](const NormTensor& tensor) { return std::invoke(stride, tensor) * bytes_of(format_); });
    return axis;
  };
  channel_ = axis_of(norm.channels, &NormTensor::channel);
  std::vector<Axis> within;
  for (int index = 2; index >= 0; --index) {
    (norm.mode == NormMode::per_activation ? slices_ : within)
        .push_back(axis_of(norm.spatial[index], [&](const NormTensor& tensor) { return tensor.spatial[index]; }));
  }
  (norm.mode == NormMode::group ? slices_ : within).push_back(axis_of(norm.batch, &NormTensor::sample));

  const int leader = norm.x ? Sheet::x : Sheet::dy;
  std::erase_if(within, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(within, {}, [&](const Axis& axis) { return axis.strides[leader]; });
  for (const Axis& axis : within) {
    if (!lines_.empty() && follows(lines_.back(), axis)) {
      lines_.back().size *= axis.size;
    } else {
      lines_.push_back(axis);
    }
  }
  const auto take_line = [&] {
    line_ = lines_.front();
    lines_.erase(lines_.begin());
  };
  if (!lines_.empty()) take_line();
  across_channels_ = line_.size == 1 || (channel_.size > 1 && channel_.strides[leader] < line_.strides[leader]);
  column_bytes_ = (across_channels_ ? channel_ : line_).strides;

  // Short runs waste lanes, and each ends in a sum across them. So those that adjoin are joined, if many rows share the
  // work of spreading the coefficients.
  constexpr Index many_rows = 8;
  if (across_channels_) {
    const Index folding = kernels.lanes / std::gcd<Index>(channel_.size, kernels.lanes);
    if (channel_.size < 16 * kernels.lanes && line_.size >= many_rows * folding && follows(channel_, line_))
      folding_ = folding;
  } else if (line_.size <= (norm.pass == NormPass::infer ? kernels.lanes : 4 * most_lanes) && !lines_.empty() &&
             lines_.front().size >= many_rows && follows(line_, channel_)) {
    across_channels_ = true;
    depth_ = line_.size;
    take_line();
  }
}

bool Sheets::follows(const Axis& faster, const Axis& slower) {
  return std::ranges::equal(slower.strides, faster.strides, {}, {}, [&](Index stride) { return stride * faster.size; });
}

Index Sheets::count(const std::vector<Axis>& axes) {
  Index total = 1;
  for (const Axis& axis : axes) total *= axis.size;
  return total;
}

Index Sheets::channels_to_stream() const {
  const Index bytes = across_channels_ ? 4096 : 32768;  // across them, the coefficients must stay in the cache
  return ceil_div(bytes / bytes_of(format_), std::max<Index>(across_channels_ ? depth_ : line_.size, 1));
}

Index Sheets::channels_in_whole_vectors() const {
  return across_channels_ ? kernels_->lanes / std::gcd<Index>(depth_, kernels_->lanes) : 1;
}

void Sheets::advance(Offsets& offsets, std::span<const Axis> axes, Index index) {
  for (const Axis& axis : axes) {
    for (int tensor = 0; tensor < Sheet::tensors; ++tensor) offsets[tensor] += index % axis.size * axis.strides[tensor];
    index /= axis.size;
  }
}

Sheets::Offsets Sheets::start_of(const NormBlock& block) const {
  Offsets offsets{};
  advance(offsets, slices_, block.slice);
  advance(offsets, {&channel_, 1}, block.first);
  return offsets;
}

void Sheets::read_firsts(const Bindings& bindings, const NormBlock& block, float* values) const {
  const void* x = bindings[{operands_[Sheet::x], start_of(block)[Sheet::x]}];
  Box box(Box::Far::source);
  box.add({block.channels, channel_.strides[Sheet::x], word_bytes});
  box.copy(*kernels_,
           {.from = static_cast<const std::byte*>(x), .to = reinterpret_cast<std::byte*>(values), .source = format_});
}

/// A page or two on, which is in a later row or in the next sheet unless this one is long and dense.
void Sheets::set_lookahead(Sheet& sheet) const {
  const Index distance = across_channels_ ? 2048 : 8192;
  const Index row = std::max<Index>(sheet.columns * bytes_of(format_), 1);
  for (int tensor = 0; tensor < Sheet::tensors; ++tensor) {
    Index& ahead = sheet.ahead[tensor];
    if (across_channels_) {
      ahead = std::max<Index>(ceil_div(distance, row), sheet.sums != nullptr ? rows_summed : rows_written) *
              sheet.row_bytes[tensor];
    } else {
      ahead = lines_.empty() || sheet.rows * row > 4 * distance ? distance : lines_.front().strides[tensor];
    }
  }
}

void Sheets::walk(void (*kernel)(const Sheet&), Sheet sheet, unsigned tensors, const Bindings& bindings,
                  const NormBlock& block, Index part, Index parts) const {
  const Index folding = block.channels == channel_.size ? folding_ : 1;
  std::optional<Spread> spread;
  if (depth_ * folding > 1) spread.emplace(sheet, block.channels, depth_, folding);
  sheet.format = format_;
  sheet.across_channels = across_channels_;
  const Offsets start = start_of(block);
  const Index total = count(lines_) * line_.size;
  const auto edge = [&](Index index) { return std::min(round_up(total * index / parts, folding), total); };
  for (Index begin = edge(part), end = edge(part + 1); begin < end;) {
    Index length = std::min(end - begin, line_.size - begin % line_.size);
    const Index together = std::min(folding, length);
    length -= length % together;
    Offsets offsets = start;
    advance(offsets, {&line_, 1}, begin);
    advance(offsets, lines_, begin / line_.size);
    sheet.rows = across_channels_ ? length / together : block.channels;
    sheet.columns = across_channels_ ? block.channels * depth_ * together : length;
    bool contiguous = true;
    for (int tensor = 0; tensor < Sheet::tensors; ++tensor) {
      if (operands_[tensor] < 0 || (tensors >> tensor & 1) == 0) continue;
      sheet.data[tensor] = static_cast<std::byte*>(bindings[{operands_[tensor], offsets[tensor]}]);
      sheet.row_bytes[tensor] = across_channels_ ? line_.strides[tensor] * together : channel_.strides[tensor];
      contiguous = contiguous && (column_bytes_[tensor] == bytes_of(format_) || sheet.columns == 1);
    }
    set_lookahead(sheet);
    contiguous ? kernel(sheet) : stage(kernel, sheet);
    begin += length;
  }
  if (spread) spread->fold_sums();
  if (sheet.streams) kernels_->flush();
}

/// Runs the kernel on dense f32 copies of one tile after another.
void Sheets::stage(void (*kernel)(const Sheet&), const Sheet& whole) const {
  constexpr Index tile_elements = 8192;
  const Index width = std::min(whole.columns, std::max<Index>(tile_elements / whole.rows / 16 * 16, 128));
  const Index height = tile_elements / width;
  std::byte* copies = scratch(Sheet::tensors * tile_elements * word_bytes);
  for (Index row = 0; row < whole.rows; row += height) {
    for (Index column = 0; column < whole.columns; column += width) {
      Sheet tile = whole;
      tile.format = Format::word;
      tile.streams = false;
      tile.ahead = {};
      tile.rows = std::min(height, whole.rows - row);
      tile.columns = std::min(width, whole.columns - column);
      tile.row_bytes.fill(tile.columns * word_bytes);
      const auto skip = [&](auto*&... arrays) {
        ((arrays += arrays == nullptr ? 0 : across_channels_ ? column : row), ...);
      };
      skip(tile.mean, tile.gain, tile.bias, tile.slope, tile.offset, tile.sums, tile.products);
      const auto copy = [&](int tensor, Box::Far far) {
        if (whole.data[tensor] == nullptr) return;
        std::byte* original = whole.data[tensor] + row * whole.row_bytes[tensor] + column * column_bytes_[tensor];
        Box box(far);
        box.add_between(tile.rows, whole.row_bytes[tensor], tile.row_bytes[tensor]);
        box.add_between(tile.columns, column_bytes_[tensor], word_bytes);
        box.copy_between(*kernels_, original, format_, tile.data[tensor]);
      };
      for (int tensor = 0; tensor < Sheet::tensors; ++tensor) {
        if (whole.data[tensor] != nullptr) tile.data[tensor] = copies + tensor * tile_elements * word_bytes;
      }
      for (const int tensor : {Sheet::x, Sheet::dy, Sheet::residual}) copy(tensor, Box::Far::source);
      kernel(tile);
      for (const int tensor : {Sheet::out, Sheet::dresidual}) copy(tensor, Box::Far::target);
    }
  }
}

}  // namespace convolt::cpu
