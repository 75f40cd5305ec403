// Which kernels go into a pack.
#pragma once

#include "check/sweep.hpp"
#include "select/stock.hpp"

namespace convolt {

/// Leaves each job with the choices that bring the pack a new kernel, the general kernels first. With a limit on
/// `kernels`, popular kernels and then earlier jobs come first, and a job that the kernels so far serve nearly as well
/// brings none.
Stock choose_pack(std::span<Job> jobs, const Chip& chip, std::size_t kernels, std::size_t workspace_limit);

}  // namespace convolt
