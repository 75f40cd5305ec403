// Files for tests: a folder of their own, and the corpora.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "runtime/log.hpp"

namespace convolt::test {

/// An empty folder that is CONVOLT_CACHE_DIR until the end of its scope.
class ScratchCache {
 public:
  ScratchCache() {
    std::string name = std::filesystem::temp_directory_path() / "convolt-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("no temporary folder");
    path_ = name;
    setenv(variable, name.c_str(), 1);
  }
  ScratchCache(const ScratchCache&) = delete;
  ScratchCache& operator=(const ScratchCache&) = delete;
  ~ScratchCache() {
    setenv(variable, before_.c_str(), 1);
    std::filesystem::remove_all(path_);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  static constexpr const char* variable = "CONVOLT_CACHE_DIR";

  std::string before_{environment(variable)};
  std::filesystem::path path_;
};

inline std::string contents_of(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// Other projects' data, kept beside the checkout. Empty if it is not there.
inline std::string shared_corpus(const char* name) {
  return contents_of(std::filesystem::path(CONVOLT_SOURCE_DIR) / "../shared/corpus" / name);
}

}  // namespace convolt::test
