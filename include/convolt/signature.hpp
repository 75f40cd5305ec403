// What a kernel computes, without the sizes that it takes at run time; and the rules that a kernel can break.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "convolt/conv.hpp"

namespace convolt {

enum class Operation { convolution, gemm, norm };
constexpr auto enumerators(Operation) { return spelled("convolution", "gemm", "norm"); }

/// What a convolution's shape lets a kernel leave out, or makes it add.
enum class Specialisation { general, pointwise, pointwise_unit_stride, odd_channels };
constexpr auto enumerators(Specialisation) { return spelled("general", "1x1", "1x1 unit stride", "odd channels"); }

/// Convolutions are in lowered terms: three axes (depth, height, width), and never transposed.
struct Signature {
  Operation operation = Operation::convolution;
  Pass pass = Pass::forward;
  DataType dtype = DataType::f32;
  Target target;
  Layout layout = Layout::nhwc;
  std::int64_t group_inputs = 1;   // channels of x in each group
  std::int64_t group_outputs = 1;  // channels of y in each group
  std::array<std::int64_t, 3> filter{1, 1, 1};
  std::array<std::int64_t, 3> stride{1, 1, 1};
  std::array<std::int64_t, 3> dilation{1, 1, 1};
  bool padded = false;
  int terms = 0;
  Activation activation = Activation::identity;

  constexpr std::int64_t taps() const { return filter[0] * filter[1] * filter[2]; }

  constexpr Specialisation specialisation() const {
    if (operation != Operation::convolution) return Specialisation::general;
    if (group_inputs * size_of(dtype) % 4 != 0) return Specialisation::odd_channels;
    if (taps() > 1 || padded) return Specialisation::general;
    return stride == std::array<std::int64_t, 3>{1, 1, 1} ? Specialisation::pointwise_unit_stride
                                                          : Specialisation::pointwise;
  }

  friend constexpr bool operator==(const Signature&, const Signature&) = default;
};

/// The name of a broken rule, or none. It holds its text so that it can be a template argument, which compilers print.
struct Rule {
  char name[64] = {};

  constexpr Rule() = default;
  template <std::size_t size>
    requires(size <= sizeof(name))
  constexpr Rule(const char (&text)[size]) {  // NOLINT(google-explicit-constructor): `return "rule";` is the point
    for (std::size_t index = 0; index < size; ++index) name[index] = text[index];
  }

  constexpr explicit operator bool() const { return name[0] != 0; }
  constexpr std::string_view text() const { return name; }
};

}  // namespace convolt
