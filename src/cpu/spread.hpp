// Lets several columns of a sheet belong to one channel.
#pragma once

#include "cpu/aligned.hpp"

namespace convolt::cpu {

/// Gives a sheet coefficients and sums for each column, where column j is channel `j / depth % channels`.
class Spread {
 public:
  /// The sheet's arrays are by channel before, and last as long as this does after.
  Spread(Sheet& sheet, Index channels, Index depth, Index copies);

  /// Adds the columns' sums to their channels'.
  void fold_sums() const;

 private:
  Index channels_;
  Index depth_;
  Index copies_;
  Index room_;  // of each array
  std::array<double*, 2> channel_sums_;
  AlignedVector<float> coefficients_;
  AlignedVector<double> sums_;
};

}  // namespace convolt::cpu
