// The source that a compiler is given for a kernel: an entry point, and the embedded headers that it reaches.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "runtime/program.hpp"

namespace convolt {

struct Source {
  /// Equal exactly when two sources are.
  std::string whole() const;

  std::string text;
  std::map<std::string_view, std::string_view> headers;  // text by path; both end in a NUL
};

/// For the target's own compiler or, if `simulated`, the host's.
Source source_of(const Kernel& kernel, Target target, bool simulated);

/// A digest of all that `source_of` adds to any kernel for this target.
std::string sources_digest(Target target);

}  // namespace convolt
