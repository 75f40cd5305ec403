// wgmma takes tf32 only when it is contiguous along k, and the copy engine cannot shift such an axis by one tap. So a
// weight gradient is repacked with its batch contiguous. Where the batch is small, bands of the image make it longer.
#pragma once

#include <optional>

#include "families/gemm/task.hpp"

namespace convolt::gemm {

/// How the bands of the windowed operand lie in its tensor. They overlap by their halos, and only the outer ones reach
/// into padding, which the copy must turn into zeros.
struct Banding {
  int operand;
  std::size_t bound;
  std::size_t axis;    // of k, which counts the bands
  std::int64_t first;  // the bound's value where the first band starts
  std::int64_t pitch;  // and from one band to the next
  std::int64_t limit;
};

/// The axes of k that no padding touches, and that both operands have.
std::vector<const FormAxis*> plain_k_axes(const GemmForm& form);

/// The numbers of bands that fill a step of k well; none if it is full already.
std::vector<int> band_choices(const GemmForm& form);

/// Cuts a padded axis of k. Until it is repacked, the operand is then described as if it had no padding along that
/// axis. None if `bands` divides no such axis.
std::optional<Banding> cut_into_bands(GemmForm& form, int bands);

}  // namespace convolt::gemm
