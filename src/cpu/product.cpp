// Writes convolutions and GEMMs as loop nests, and joins the loops that every tensor steps through evenly.
#include "cpu/product.hpp"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <utility>

#include "problem/gemm_form.hpp"

namespace convolt::cpu {
namespace {

/// A window that reads no padding and no element twice is only strides.
void dissolve_windows(Product& product) {
  std::vector<Window> kept;
  for (int index = 0; Window window : product.windows) {
    std::vector<Loop*> loops;
    for (Loop& loop : product.loops) {
      if (loop.window == index) loops.push_back(&loop);
    }
    std::ranges::sort(loops, {}, &Loop::scale);
    Index reach = 0;
    bool overlaps = false;
    for (const Loop* loop : loops) {
      overlaps = overlaps || loop->scale <= reach;
      reach += loop->scale * (loop->extent - 1);
    }
    window.padded = window.divisor > 1 || window.origin < 0 || window.origin + reach >= window.size;
    const bool stays = overlaps || window.padded;
    for (Loop* loop : loops) loop->window = stays ? static_cast<int>(kept.size()) : -1;
    if (stays) {
      kept.push_back(window);
    } else {
      product.tensors[a].offset += window.origin * window.stride;
    }
    ++index;
  }
  product.windows = std::move(kept);
}

Product simplified(Product product) {
  std::vector<Loop>& loops = product.loops;
  std::erase_if(loops, [](const Loop& loop) { return loop.extent == 1; });
  dissolve_windows(product);
  std::ranges::stable_sort(loops, {}, [](const Loop& loop) {
    return std::pair(loop.role, -std::abs(loop.strides[loop.role == Role::step ? a : e]));
  });
  for (std::size_t index = loops.size(); index-- > 1 && product.is_strided();) {
    Loop& slower = loops[index - 1];
    const Loop faster = loops[index];
    const auto whole = [&](Index stride) { return stride * faster.extent; };
    if (slower.role != faster.role || slower.window >= 0 || faster.window >= 0 ||
        !std::ranges::equal(slower.strides, faster.strides, {}, {}, whole)) {
      continue;
    }
    slower.extent *= faster.extent;
    slower.strides = faster.strides;
    loops.erase(loops.begin() + static_cast<std::ptrdiff_t>(index));
  }
  return product;
}

/// Builds a convolution's product from the strides of x, w and y, whichever of them the pass writes.
class ConvLoops {
 public:
  explicit ConvLoops(const LoweredConv& conv) : conv_(conv) {
    tensors_ = {conv.x, conv.w, conv.y};
    if (conv.pass == Pass::backward_data) tensors_ = {conv.y, conv.w, conv.x};
    if (conv.pass == Pass::backward_weights) tensors_ = {conv.x, conv.y, conv.w};
    product_.epilogue = conv.epilogue;
    for (const ConvTensor& tensor : tensors_) product_.tensors.push_back({tensor.operand, conv.dtype});
    for (std::size_t term = 0; term < conv.d.size(); ++term) {
      tensors_.push_back(conv.d[term]);
      product_.tensors.push_back({conv.d[term].operand, conv.epilogue.terms[term].dtype});
    }
  }

  /// How far one iteration moves along axis 0 (outer), 1 (channel) or 2 to 4 (spatial) of a tensor.
  struct Move {
    int axis = 0;
    Index by = 0;
  };

  /// A move along a spatial axis of A is through its window. Each D moves as E does.
  void add(Role role, Index extent, Move in_a, Move in_b, Move in_e) {
    Loop loop{.role = role, .extent = extent};
    for (int slot = 0; slot < std::ssize(tensors_); ++slot) {
      loop.strides[slot] = distance(slot, slot == a ? in_a : slot == b ? in_b : in_e);
    }
    if (in_a.axis >= 2) {
      loop.window = in_a.axis - 2;
      loop.scale = in_a.by;
    }
    product_.loops.push_back(loop);
  }

  void add_window(Index size, Index origin, Index divisor = 1) {
    product_.windows.push_back({size, tensors_[a].spatial[product_.windows.size()], origin, divisor});
  }

  void start_b_at(Move move) { product_.tensors[b].offset += distance(b, move); }

  void start_e_at(Move move) {
    for (int slot = e; slot < std::ssize(tensors_); ++slot) product_.tensors[slot].offset += distance(slot, move);
  }

  Product with_channels() {
    const Index inputs = conv_.group_inputs;
    const Index outputs = conv_.group_outputs;
    if (conv_.pass == Pass::forward) {
      add(Role::group, conv_.groups, {1, inputs}, {0, outputs}, {1, outputs});
      add(Role::column, outputs, {}, {0, 1}, {1, 1});
      add(Role::row, conv_.batch, {0, 1}, {}, {0, 1});
      add(Role::step, inputs, {1, 1}, {1, 1}, {});
    } else if (conv_.pass == Pass::backward_data) {
      add(Role::group, conv_.groups, {1, outputs}, {0, outputs}, {1, inputs});
      add(Role::column, inputs, {}, {1, 1}, {1, 1});
      add(Role::row, conv_.batch, {0, 1}, {}, {0, 1});
      add(Role::step, outputs, {1, 1}, {0, 1}, {});
    } else {
      add(Role::group, conv_.groups, {1, inputs}, {1, outputs}, {0, outputs});
      add(Role::column, outputs, {}, {1, 1}, {0, 1});
      add(Role::row, inputs, {1, 1}, {}, {1, 1});
      add(Role::step, conv_.batch, {0, 1}, {0, 1}, {});
    }
    return simplified(product_);
  }

 private:
  Index distance(int slot, Move move) const {
    const ConvTensor& tensor = tensors_[slot];
    return move.by * (move.axis == 0 ? tensor.outer : move.axis == 1 ? tensor.channel : tensor.spatial[move.axis - 2]);
  }

  const LoweredConv& conv_;
  std::vector<ConvTensor> tensors_;
  Product product_;
};

/// The positions of dx within one stride all read the same places of dy, so they are columns.
void add_phases(ConvLoops& loops, const ConvAxis& axis, const PhaseRun& run, int along) {
  const Index reads = run.steps > 0 ? 1 : 0;
  const int in_dy = run.steps > 0 ? along : 0;
  loops.add_window(axis.output, reads * (run.first_row + 1 - run.steps));
  loops.start_b_at({along, reads * (run.first_phase + axis.stride * (run.steps - 1))});
  loops.start_e_at({along, axis.stride * run.first_row + run.first_phase - axis.pad});
  loops.add(Role::row, run.rows, {in_dy, reads}, {}, {along, axis.stride});
  loops.add(Role::column, run.phases, {}, {along, 1}, {along, 1});
  loops.add(Role::step, run.steps, {in_dy, reads}, {along, -axis.stride}, {});
}

bool is_one_run(const ConvAxis& axis) {
  return axis.dilation == 1 && axis.taps % axis.stride == 0 && axis.pad % axis.stride == 0 &&
         axis.input % axis.stride == 0;
}

/// Taps are walked backwards, so that dy is walked forwards.
void add_backward_data(ConvLoops& loops, const ConvAxis& axis, int along) {
  if (is_one_run(axis)) return add_phases(loops, axis, phase_runs(axis)[0], along);
  loops.add_window(axis.output, axis.pad + 1 - axis.reach(), axis.stride);
  loops.start_b_at({along, axis.taps - 1});
  loops.add(Role::row, axis.input, {along, 1}, {}, {along, 1});
  loops.add(Role::step, axis.taps, {along, axis.dilation}, {along, -1}, {});
}

Product conv_product(const LoweredConv& conv) {
  ConvLoops loops(conv);
  for (int along = 2; const ConvAxis& axis : conv.axes) {
    if (conv.pass == Pass::backward_data) {
      add_backward_data(loops, axis, along);
    } else if (conv.pass == Pass::forward) {
      loops.add_window(axis.input, -axis.pad);
      loops.add(Role::row, axis.output, {along, axis.stride}, {}, {along, 1});
      loops.add(Role::step, axis.taps, {along, axis.dilation}, {along, 1}, {});
    } else {
      loops.add_window(axis.input, -axis.pad);
      loops.add(Role::row, axis.taps, {along, axis.dilation}, {}, {along, 1});
      loops.add(Role::step, axis.output, {along, axis.stride}, {along, 1}, {});
    }
    ++along;
  }
  return loops.with_channels();
}

Product gemm_product(const GemmProblem& problem) {
  const GemmForm form = reduce(problem);
  Product product{.epilogue = problem.epilogue};
  std::vector<FormAxis> axes;
  for (const auto& [role, list] : {std::pair(Role::group, &form.batch), std::pair(Role::column, &form.n),
                                   std::pair(Role::row, &form.m), std::pair(Role::step, &form.k)}) {
    for (const FormAxis& axis : *list) {
      Loop loop{.role = role, .extent = axis.length, .source = static_cast<int>(axes.size())};
      std::ranges::transform(axis.steps, loop.strides.begin(), &convolt::Step::offset);
      product.loops.push_back(loop);
      axes.push_back(axis);
    }
  }
  for (int slot = 0; const FormOperand& operand : form.operands) {
    const DataType dtype = slot < first_d ? problem.dtype : problem.epilogue.terms[slot - first_d].dtype;
    ProductTensor& tensor = product.tensors.emplace_back(ProductTensor{slot, dtype, operand.origin.offset});
    if (operand.general || !operand.limits.empty()) {
      tensor.offset = 0;
      tensor.locate = [operand, axes, slot](std::span<const Index> iterations) {
        convolt::Step place = operand.origin;
        for (std::size_t axis = 0; axis < axes.size(); ++axis)
          place = place + axes[axis].steps[slot] * iterations[axis];
        return operand.locate(place);
      };
    }
    ++slot;
  }
  return simplified(product);
}

}  // namespace

Index Product::extent(Role role) const {
  Index product = 1;
  for (const Loop& loop : loops) product *= loop.role == role ? loop.extent : 1;
  return product;
}

bool Product::is_strided() const {
  return std::ranges::none_of(tensors, [](const ProductTensor& tensor) { return tensor.locate != nullptr; });
}

Product product_of(const Problem& problem) {
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) return conv_product(lower(*conv));
  if (const auto* gemm = std::get_if<GemmProblem>(&problem)) return gemm_product(*gemm);
  return gemm_product(gemm_problem(std::get<ContractionProblem>(problem)));
}

std::vector<Product> phased_products(const LoweredConv& conv) {
  const auto gains = [](const ConvAxis& axis) { return axis.stride > 2 && axis.dilation == 1 && !is_one_run(axis); };
  if (conv.pass != Pass::backward_data || std::ranges::none_of(conv.axes, gains)) return {};
  std::vector<ConvLoops> parts{ConvLoops(conv)};
  for (int along = 2; const ConvAxis& axis : conv.axes) {
    for (const ConvLoops& part : std::exchange(parts, {})) {
      if (gains(axis)) {
        for (const PhaseRun& run : phase_runs(axis)) add_phases(parts.emplace_back(part), axis, run, along);
      } else {
        add_backward_data(parts.emplace_back(part), axis, along);
      }
    }
    ++along;
  }
  return parts | std::views::transform(&ConvLoops::with_channels) | std::ranges::to<std::vector>();
}

Product swapped(Product product) {
  std::swap(product.tensors[a], product.tensors[b]);
  for (Loop& loop : product.loops) {
    std::swap(loop.strides[a], loop.strides[b]);
    if (loop.role == Role::row || loop.role == Role::column)
      loop.role = loop.role == Role::row ? Role::column : Role::row;
  }
  return simplified(product);
}

}  // namespace convolt::cpu
