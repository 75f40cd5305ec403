// Kernels that were compiled ahead of time, in one compressed file.
#pragma once

#include <filesystem>
#include <optional>
#include <ranges>

#include "runtime/compiler.hpp"

namespace convolt {

class Pack {
 public:
  /// Throws Error unless the file is a pack of this library's kernels for this target, that the driver can load.
  Pack(const std::filesystem::path& file, Target target);

  /// None if it is absent or damaged.
  std::optional<Binary> find(const Kernel& kernel) const { return unpack(identity(kernel)); }
  auto identities() const { return std::views::keys(offsets_); }
  /// What its maker wrote about the kernels; empty if that is damaged.
  std::string notes() const;

 private:
  std::optional<Binary> unpack(const std::string& key) const;

  std::string contents_;
  std::unordered_map<std::string, std::size_t> offsets_;
};

/// The file that CONVOLT_PACK names, if it suits this target; else the pack beside the library; else null.
/// CONVOLT_PACK=none asks for neither.
const Pack* pack_for(Target target);

/// Replaces `file`. Throws Error if it cannot.
void write_pack(const std::filesystem::path& file, Target target, std::span<const Kernel> kernels,
                std::span<const Binary> binaries, const std::string& notes = {});

}  // namespace convolt
