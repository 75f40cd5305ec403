// Draws GEMMs whose operands are chains of transforms.
#pragma once

#include "convolt/gemm.hpp"
#include "support/conformance.hpp"

namespace convolt::test {

/// A descriptor with three axes of these lengths, each a multiple of 4 or less than 4. One of them comes from a
/// transform; an output's never repeats an element.
inline Descriptor random_descriptor(Random& random, const Dims& lengths, bool input) {
  const int axis = static_cast<int>(random.between(0, 2));
  const std::int64_t length = lengths[axis];
  const auto tensor = [&](Dims parts) {
    Dims sizes = lengths;
    sizes.insert(sizes.erase(sizes.begin() + axis), parts.begin(), parts.end());
    return Descriptor(packed(sizes, random.pick({Layout::nchw, Layout::nhwc})));
  };
  const auto merged = [&](const Descriptor& four_axes) {
    std::vector<std::vector<int>> groups;
    for (int index = 0; index < 3; ++index) groups.push_back({index > axis ? index + 1 : index});
    groups[axis].push_back(axis + 1);
    return four_axes.merge(groups);
  };
  switch (length < 4 ? 0 : random.between(0, input ? 6 : 4)) {
    case 0: return tensor({length + 8}).slice(axis, 8, length + 8);
    case 1: return tensor({length}).embed(axis, {length}, {-1}, length - 1);
    case 2: return tensor({length - 3}).pad(axis, 1, 2);
    case 3: return merged(tensor({length / 4, 5}).slice(axis + 1, 0, 4));
    case 4:
      return merged(tensor({length / 4 + 1, 6}).slice(axis + 1, 0, 5))
          .slice(axis, 3, length + 3);  // no strides do this
    case 5: return merged(tensor({length / 4 + 1}).pad(axis, 1, 1).embed(axis, {length / 4, 4}, {1, 1}));
    default: return merged(tensor({4}).broadcast(axis, length / 4));
  }
}

inline GemmProblem random_gemm(Random& random, DataType dtype, int longest) {
  const auto length = [&] { return 4 * random.between(1, longest / 4); };
  const Dims all{random.pick({1, 2, 4}), length(), length(), length()};  // batch, m, n, k
  return {.dtype = dtype,
          .a = random_descriptor(random, {all[0], all[1], all[3]}, true),
          .b = random_descriptor(random, {all[0], all[2], all[3]}, true),
          .e = random_descriptor(random, {all[0], all[1], all[2]}, false)};
}

}  // namespace convolt::test
