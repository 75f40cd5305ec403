// Compares a tensor's strides with those that the micro-kernel can follow.
#include "cpu/in_place.hpp"

#include <algorithm>
#include <numeric>

namespace convolt::cpu {
namespace {

/// Whether the block's columns follow one another in a tensor, at the last one's stride.
bool columns_are_even(const Schedule& schedule, Slot slot) {
  const std::vector<Loop>& loops = schedule.product.loops;
  Index next = loops[schedule.last(Role::column)].strides[slot];
  for (int index = schedule.last(Role::column); index >= schedule.first(Role::column); --index) {
    if (schedule.blocks[index] > 1 && loops[index].strides[slot] != next) return false;
    next = schedule.blocks[index] == loops[index].extent ? next * schedule.blocks[index] : 0;
  }
  return true;
}

/// Whether the lanes are contiguous in an input and fill every vector.
bool has_whole_vectors(const Schedule& schedule, Slot slot) {
  const Loop& loop = schedule.product.loops[schedule.lanes_loop()];
  return loop.strides[slot] == 1 && (schedule.mode == Mode::merged || loop.extent % schedule.kernels->lanes == 0);
}

}  // namespace

/// An input must hold words, in the order that the micro-kernel fetches them, and the steps' offsets must fit 32 bits.
bool can_read_in_place(const Schedule& schedule, Slot slot) {
  const Product& product = schedule.product;
  const bool words = schedule.paired < 0 ? size_of(product.tensors[slot].dtype) == word_bytes
                                         : schedule.pairs_are_whole && product.loops[schedule.paired].window < 0 &&
                                               product.loops[schedule.paired].strides[slot] == 1;
  const bool widens = slot == a && schedule.mode == Mode::groups && product.extent(Role::column) == 1;
  if (!(words || widens) || schedule.mode == Mode::rows || !product.is_strided()) return false;
  double reach = 0;
  for (int loop = schedule.first(Role::step); loop <= schedule.last(Role::step); ++loop) {
    reach += real(std::abs(schedule.tensor_stride(slot, loop))) * real(schedule.blocks[loop]);
  }
  if (reach > 0x1p30) return false;
  if (slot == b) return schedule.paired < 0 && has_whole_vectors(schedule, b) && columns_are_even(schedule, b);

  for (std::size_t window = 0; window < product.windows.size(); ++window) {
    if (product.windows[window].padded && !schedule.is_cut(window)) return false;
  }
  if (schedule.mode == Mode::groups) return schedule.paired < 0 && has_whole_vectors(schedule, a);
  if (schedule.mode == Mode::columns) {
    return std::ranges::any_of(std::array{Role::row, Role::step},
                               [&](Role role) { return product.loops[schedule.last(role)].strides[a] == 1; });
  }
  const Index vector = schedule.kernels->lanes * word_bytes;
  for (int loop = schedule.first(Role::row); loop <= schedule.last(Role::step); ++loop) {
    const Index stride = schedule.tensor_stride(a, loop);
    if (loop == schedule.picked ? stride != word_bytes : stride % vector != 0) return false;
  }
  return schedule.picked >= 0 && schedule.picked_bytes() == vector;
}

/// The micro-kernel needs contiguous lanes and evenly spaced columns, and can add one row to all of its own.
bool can_write_in_place(const Schedule& schedule) {
  const Product& product = schedule.product;
  const Epilogue& epilogue = product.epilogue;
  if (schedule.splits > 1 || !product.is_strided() || product.extent(Role::step) == 0) return false;
  if (epilogue.alpha != 1 || epilogue.activation.kind != Activation::identity || epilogue.terms.size() > 1)
    return false;
  if (!epilogue.terms.empty()) {
    const auto varies = [](const Loop& loop) { return loop.role == Role::row && loop.strides[first_d] != 0; };
    if (epilogue.terms[0].combine != Combine::add || epilogue.terms[0].coefficient != 1 ||
        schedule.block_count(Role::step) > 1 || std::ranges::any_of(product.loops, varies)) {
      return false;
    }
  }
  return columns_are_even(schedule, e) && product.loops[schedule.lanes_loop()].strides[e] == 1;
}

bool may_stream(const Schedule& schedule, const Chip& chip) {
  const Product& product = schedule.product;
  const double outputs = real(product.extent(Role::group) * product.extent(Role::column) * product.extent(Role::row));
  const auto keeps_alignment = [&](const Loop& loop) {
    const bool has_lanes =
        &loop == &product.loops[schedule.lanes_loop()] || (schedule.mode == Mode::merged && loop.role == Role::column);
    return has_lanes || loop.strides[e] % schedule.kernels->lanes == 0;
  };
  // A tile writes to many rows in turn, so a line that one vector leaves unfinished would go to memory in pieces.
  const bool whole_lines = schedule.kernels->lanes * word_bytes == cache_line;
  return whole_lines && product.tensors[e].dtype == DataType::f32 && product.extent(Role::step) <= 128 &&
         outputs * word_bytes >= real(chip.cache_bytes) / 4 && has_whole_vectors(schedule, e) &&
         std::ranges::all_of(product.loops, keeps_alignment);
}

double crowding_penalty(const Schedule& schedule, Slot slot) {
  Index period = 4096;
  for (const Role role : {Role::row, Role::step}) {
    // The fastest loop that leaves the cache line.
    int loop = schedule.last(role);
    if (loop > schedule.first(role) && std::abs(schedule.tensor_stride(slot, loop)) < cache_line) --loop;
    const Index stride = schedule.tensor_stride(slot, loop);
    if (std::abs(stride) >= cache_line && schedule.blocks[loop] > 4) period = std::gcd(period, stride);
  }
  const bool contiguous = slot == a && schedule.tensor_stride(a, schedule.last(Role::step)) == word_bytes;
  if (contiguous && schedule.count(Role::column, schedule.blocks) > 2 * schedule.kernels->lanes) return 0;
  return period >= 2048 ? 0.3 : period >= 512 ? 0.15 : contiguous ? 0 : 0.04;
}

}  // namespace convolt::cpu
