// Environment variables, and the log that CONVOLT_LOG=1 turns on.
#include "runtime/log.hpp"

#include <cstdio>
#include <cstdlib>

namespace convolt {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never sets a variable
  return value != nullptr ? value : "";
}

bool switched_on(const char* name) { return !environment(name).empty() && environment(name) != "0"; }

bool logging() {
  static const bool on = switched_on("CONVOLT_LOG");
  return on;
}

void log_line(std::string_view line) {
  if (logging()) std::fprintf(stderr, "%.*s\n", static_cast<int>(line.size()), line.data());
}

}  // namespace convolt
