// Lists the tile sizes that suit an image.
#include "families/window/search.hpp"

namespace convolt {

std::vector<int> fitting_sizes(std::int64_t length, std::initializer_list<int> sizes, int multiple_of,
                               std::size_t most) {
  // Every tile also costs about as much as one more position would, which favours large ones.
  const auto cost = [&](int size) { return tile::ceil_div(length, size) * (size + 1); };
  std::vector<int> fitting;
  for (const int size : sizes) {
    if (size % multiple_of != 0) continue;
    fitting.push_back(size);
    if (size >= length) break;
  }
  std::ranges::stable_sort(fitting, {}, cost);
  fitting.resize(std::min(most, fitting.size()));
  return fitting;
}

std::vector<WindowTile> fitting_tiles(const WindowProblem& problem, int pixels, int row_multiple, int column_multiple) {
  const LoweredConv& conv = problem.conv();
  const bool tma = problem.chip().target.has_tma();
  const auto dilated = [&](int index) { return conv.axes[index].dilation > 1 && conv.axes[index].stride == 1; };
  std::vector<WindowTile> tiles;
  for (const int interleaved : {0, 1, 2}) {
    if (interleaved > 0 && !dilated(interleaved)) continue;
    const std::int64_t height = problem.positions(1, interleaved);
    const std::int64_t width = problem.positions(2, interleaved);
    for (const int columns : {4, 7, 8, 14, 16, 24, 28, 32, 48, 56, 64, 112, 128, 224, 256, 512}) {
      const std::int64_t covered = tile::round_up(width, columns);
      const bool wasteful = covered * 8 > tile::round_up(width, std::max(column_multiple, 8)) * 9;
      const bool narrow = columns < width && columns < 14 && columns * columns * 2 < pixels;
      if (columns % column_multiple != 0 || columns * row_multiple > pixels || wasteful || narrow) continue;
      int rows = row_multiple;
      for (const int taller : {2, 4, 6, 7, 8, 12, 14, 16, 21, 24, 28, 32, 56}) {
        const bool fits = taller * columns <= pixels &&
                          tile::round_up(height, taller) * 16 <= tile::round_up(height, row_multiple) * 17;
        if (taller % row_multiple == 0 && fits) rows = taller;
      }
      // Several images share a tile only where it holds the whole width of each.
      int images = 1;
      while (columns >= width && images * 2 * rows * columns <= pixels && images * 2 <= conv.batch) images *= 2;
      if (images * rows * columns * 2 <= pixels && (columns < width || rows < height)) continue;
      tiles.push_back(
          {.images = images, .rows = rows, .columns = columns, .interleaved_axes = interleaved, .tma = tma});
    }
  }
  return tiles;
}

}  // namespace convolt
