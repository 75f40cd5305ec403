// Finding and opening libraries.
#include "runtime/gpu/library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>

#include "convolt/error.hpp"
#include "runtime/log.hpp"

namespace convolt {

Library::Library(std::string title, const char* variable, std::vector<std::filesystem::path> candidates)
    : title_(std::move(title)) {
  if (!environment(variable).empty()) candidates = {environment(variable)};
  std::string first_failure;
  for (const int only_if_loaded : {RTLD_NOLOAD, 0}) {
    for (const auto& candidate : candidates) {
      handle_ = dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL | only_if_loaded);
      if (handle_ != nullptr) return;
      if (only_if_loaded == 0 && first_failure.empty()) first_failure = dlerror();  // NOLINT(concurrency-mt-unsafe)
    }
  }
  throw DeviceError(
      fmt::format("{} was not found ({}); install it, or set {} to its file", title_, first_failure, variable));
}

std::filesystem::path Library::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  std::error_code ignored;
  return std::filesystem::weakly_canonical(map->l_name, ignored);
}

void* Library::symbol(const std::string& name) const {
  if (void* found = dlsym(handle_, name.c_str())) return found;
  throw DeviceError(fmt::format("{} at {} is too old: it has no {}", title_, path().string(), name));
}

std::vector<std::filesystem::path> loaded_folders() {
  using Folders = std::vector<std::filesystem::path>;
  Folders folders;
  const auto add = [](dl_phdr_info* library, std::size_t, void* list) {
    auto& known = *static_cast<Folders*>(list);
    const auto folder = std::filesystem::path(library->dlpi_name).parent_path().lexically_normal();
    if (folder.is_absolute() && !std::ranges::contains(known, folder)) known.push_back(folder);
    return 0;
  };
  dl_iterate_phdr(add, &folders);
  return folders;
}

std::vector<std::filesystem::path> rocm_candidates(const std::string& name) {
  std::vector<std::filesystem::path> folders{""};
  std::ranges::copy_if(loaded_folders(), std::back_inserter(folders),
                       [](const auto& folder) { return folder.string().ends_with("/torch/lib"); });
  for (const std::filesystem::path root : {environment("ROCM_PATH"), std::string_view("/opt/rocm")}) {
    if (!root.empty()) folders.push_back(root / "lib");
  }
  std::vector<std::filesystem::path> candidates;
  for (const auto& folder : folders) {
    for (const char* version : {".7", ".6", ""}) candidates.push_back(folder / (name + version));
  }
  return candidates;
}

}  // namespace convolt
