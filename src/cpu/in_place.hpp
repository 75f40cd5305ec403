// Whether the micro-kernel can work on a tensor where it lies, with a schedule's present blocks and cuts.
#pragma once

#include "cpu/schedule.hpp"

namespace convolt::cpu {

bool can_read_in_place(const Schedule& schedule, Slot slot);
bool can_write_in_place(const Schedule& schedule);

/// A result that takes little arithmetic, and would not stay in the last cache anyway, is faster written past it.
bool may_stream(const Schedule& schedule, const Chip& chip);

/// How much slower the multiplications are on an input in place, whose strides may crowd the first-level cache.
double crowding_penalty(const Schedule& schedule, Slot slot);

}  // namespace convolt::cpu
