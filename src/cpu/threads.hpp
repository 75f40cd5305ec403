// The CPU's threads, which are OpenMP's, and the memory that each keeps for itself.
#pragma once

#include <functional>

#include "cpu/kernels.hpp"

namespace convolt::cpu {

/// Gives each thread one run of the tasks in [0, count), as `work(begin, end)`. What a thread throws is thrown here.
void share_out(Index count, const std::function<void(Index, Index)>& work);

/// This thread's memory, aligned to a cache line. It is kept between calls, and its contents last until the next.
std::byte* scratch(std::size_t bytes);

}  // namespace convolt::cpu
