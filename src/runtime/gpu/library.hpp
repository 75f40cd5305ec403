// A vendor's library, opened at run time so that one build runs on any machine.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convolt {

/// Stays loaded for the life of the process.
class Library {
 public:
  /// Opens the first of `candidates` that loads, preferring one that the process already has. If the environment sets
  /// `variable`, opens that file and no other. Throws DeviceError, which calls the library `title`.
  Library(std::string title, const char* variable, std::vector<std::filesystem::path> candidates);

  /// Throws DeviceError if the library has no such function.
  template <class Function>
  void bind(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

  std::filesystem::path path() const;

 private:
  void* symbol(const std::string& name) const;

  std::string title_;
  void* handle_ = nullptr;
};

/// The folders of the libraries that the process has loaded, and of this one.
std::vector<std::filesystem::path> loaded_folders();

/// Where a library of ROCm 6 or 7 may be: on the loader's path, beside PyTorch's libraries, or in a ROCm installation.
std::vector<std::filesystem::path> rocm_candidates(const std::string& name);

}  // namespace convolt
