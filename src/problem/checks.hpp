// The rules that all operations share, and the way to refuse a problem.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "convolt/epilogue.hpp"
#include "convolt/error.hpp"
#include "convolt/tensor.hpp"

namespace convolt {

constexpr int max_rank = 16;
constexpr std::int64_t max_elements = std::int64_t{1} << 48;  // of one tensor; offsets in bytes then cannot overflow

/// Write the message as "argument: value, and the rule".
template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  throw InvalidArgument(fmt::format(message, std::forward<Arguments>(arguments)...));
}

/// Such as `2x3x4`.
std::string dims_text(const Dims& dims);

/// Refuses too many axes, a negative size, and more than `max_elements`.
void check_sizes(std::string_view name, const Dims& sizes);

/// Checks the sizes, strides, span and alignment. Afterwards `count()` and `span()` cannot overflow.
void check_view(std::string_view name, const View& view, DataType dtype);

/// Refuses a view in which two elements share an address.
void check_distinct(std::string_view name, const View& view);

void check_activation(const ActivationFunction& activation);
void check_epilogue(const Epilogue& epilogue, std::size_t d_operands);
/// Also checks that each D has the output's sizes.
void check_epilogue(const Epilogue& epilogue, const std::vector<View>& d, const Dims& output);

}  // namespace convolt
