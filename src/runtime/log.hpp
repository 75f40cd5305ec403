// The log that CONVOLT_LOG=1 turns on.
#pragma once

#include <string_view>

namespace convolt {

bool logging();

/// Writes one line to standard error, if logging.
void log_line(std::string_view line);

}  // namespace convolt
