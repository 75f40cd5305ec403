// Every convolution and contraction as the CPU sees it: a nest of loops around `e += a * b`.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "convolt/problem.hpp"
#include "cpu/kernels.hpp"
#include "problem/lowering.hpp"

namespace convolt::cpu {

/// Which tensors a loop runs through: all three, B and E, A and E, or A and B.
enum class Role { group, column, row, step };

/// The tensors of a product, in order.
enum Slot : int { a, b, e, first_d };

struct Loop {
  Role role = Role::group;
  Index extent = 1;
  std::array<Index, first_d + max_terms> strides{};  // elements, by slot
  int window = -1;                                   // the axis of A that it shares with another loop, or with padding
  Index scale = 1;                                   // places along that axis for each iteration; positive
  int source = -1;                                   // its place in the list that `locate` is given
};

/// An axis of A whose index is `(origin + sum(scale * iteration)) / divisor` over its loops. Where that is no whole
/// number in [0, size), A is zero.
struct Window {
  Index size = 1;
  Index stride = 0;
  Index origin = 0;
  Index divisor = 1;   // the stride of a backward pass
  bool padded = true;  // some iteration meets such a zero
};

constexpr int max_windows = 3;

struct ProductTensor {
  int operand = 0;  // index into operands(problem)
  DataType dtype = DataType::f32;
  Index offset = 0;  // elements
  /// Only for a tensor that strides cannot describe: the offset at each loop's iteration, or none in padding.
  std::function<std::optional<Index>(std::span<const Index>)> locate;
};

struct Product {
  std::vector<Loop> loops;  // by role, then slowest first; none has extent 1
  std::vector<Window> windows;
  std::vector<ProductTensor> tensors;  // by slot
  Epilogue epilogue;

  Index extent(Role role) const;
  bool is_strided() const;
};

/// For a valid problem with an output, other than a normalisation or a bias gradient.
Product product_of(const Problem& problem);

/// Backward data as products that write disjoint parts of dx, in each of which a long stride's phases are columns.
/// None if `product_of` is that already, or has no such stride.
std::vector<Product> phased_products(const LoweredConv& conv);

/// With A and B, and rows and columns, exchanged. For a product with no windows.
Product swapped(Product product);

}  // namespace convolt::cpu
