// What a convolution's validation, text and reference share.
#pragma once

#include "convolt/conv.hpp"

namespace convolt {

/// The same geometry, with a value for each of `rank` axes in every list. Throws if a value breaks its rule.
ConvGeometry expand(const ConvGeometry& geometry, std::size_t rank);

/// The index in `operands(problem)` of the tensor that a pass writes.
constexpr int written_operand(Pass pass) { return pass == Pass::forward ? 2 : pass == Pass::backward_data ? 0 : 1; }

/// For a weight gradient `with_dbias`.
inline int dbias_operand(const ConvProblem& problem) { return 3 + static_cast<int>(problem.d.size()); }
inline ConvProblem bias_gradient_of(const ConvProblem& problem) {
  return {.pass = Pass::backward_bias, .dtype = problem.dtype, .y = problem.y};
}

/// For any pass but backward_bias.
const View& written_view(const ConvProblem& problem);

inline Dims with_leading(Dims leading, const Dims& spatial) {
  leading.append_range(spatial);
  return leading;
}

/// A packed vector along one axis, broadcast along the others.
View along_axis(Dims sizes, std::size_t axis);

}  // namespace convolt
