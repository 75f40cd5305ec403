// Spreads long, independent jobs of the host, such as compiling and checking, over its cores.
#pragma once

#include <cstddef>
#include <functional>

namespace convolt {

/// The cores that this process may run on.
std::size_t usable_cores();

/// Calls `job` for each index under `jobs`, started in order. Throws the error of the lowest index that had one.
void parallel_for(std::size_t jobs, const std::function<void(std::size_t)>& job);

}  // namespace convolt
