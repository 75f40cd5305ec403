// Environment variables, and the log that CONVOLT_LOG=1 turns on.
#pragma once

#include <string_view>

namespace convolt {

/// Empty if the variable is not set.
std::string_view environment(const char* name);
/// Whether the variable is set to anything but 0.
bool switched_on(const char* name);

bool logging();

/// Writes one line to standard error, if logging.
void log_line(std::string_view line);

}  // namespace convolt
