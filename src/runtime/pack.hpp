// Kernels that were compiled ahead of time, in one compressed file.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/compiler.hpp"

namespace convolt {

/// A kernel is known by its whole source, so a pack from another version of the library is never wrong, only less use.
class Pack {
 public:
  /// Throws Error unless the file is a pack for this target, whose code this machine's driver can load.
  Pack(const std::filesystem::path& file, Target target);

  /// None if it is absent or damaged.
  std::optional<Binary> find(const Kernel& kernel) const;

 private:
  Target target_;
  std::string contents_;
  std::unordered_map<std::string, std::size_t> offsets_;
};

/// The file that CONVOLT_PACK names, if it suits this target; else the pack beside the library; else null.
const Pack* pack_for(Target target);

/// Replaces `file`. Throws Error if it cannot.
void write_pack(const std::filesystem::path& file, Target target, std::span<const Kernel> kernels,
                std::span<const Binary> binaries);

/// False if there is a pack for the target, it lacks one of the program's kernels, and there is no compiler to make it.
bool obtainable(const Program& program, Target target);

}  // namespace convolt
