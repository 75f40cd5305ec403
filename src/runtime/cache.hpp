// Compiled kernels on disk. Any number of processes may share them, and whatever goes wrong is a miss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace convolt {

/// CONVOLT_CACHE_DIR, else `convolt` under XDG_CACHE_HOME or ~/.cache. Empty if none is set; it may not exist yet.
std::filesystem::path cache_directory();

/// 32 hexadecimal digits that stand for `text`.
std::string digest(std::string_view text);

class KernelCache {
 public:
  /// Keeps entries in `directory`/`folder`, and drops the least recently used when they pass `capacity` bytes.
  explicit KernelCache(std::filesystem::path directory = cache_directory(), std::int64_t capacity = 1 << 30,
                       const char* folder = "kernels")
      : directory_(std::move(directory)), capacity_(capacity), folder_(folder) {}

  /// `key` is a digest.
  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, std::string_view contents) const;

 private:
  std::filesystem::path directory_;
  std::int64_t capacity_;
  const char* folder_;
};

}  // namespace convolt
