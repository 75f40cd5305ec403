// An entry is one file, named for its key: a checksum, then the contents. It appears whole, by a rename.
#include "runtime/cache.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <random>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/log.hpp"

namespace convolt {
namespace {

constexpr std::size_t digest_length = 32;
constexpr std::int64_t largest_entry = 256 << 20;
constexpr int shards = 16;  // by a key's first digit; a store then has only its own shard's files to weigh

class File {
 public:
  File(int folder, const char* name, int flags) : descriptor_(openat(folder, name, flags | O_CLOEXEC, 0644)) {
    if (descriptor_ >= 0) fstat(descriptor_, &status_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  const struct stat& status() const { return status_; }

  /// Entries are code that this process will run, so nobody but this user and root may have had a hand in them.
  bool trusted() const {
    const bool owned = status_.st_uid == geteuid() || status_.st_uid == 0;
    return descriptor_ >= 0 && owned && (status_.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }

 private:
  int descriptor_;
  struct stat status_{};
};

/// Everything is reached through the open folder, so that it cannot be swapped for another once it has been checked.
File open_folder(const std::filesystem::path& directory, const char* folder) {
  const File parent(AT_FDCWD, directory.c_str(), O_PATH | O_DIRECTORY);
  const bool open_to_all = (parent.status().st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH;
  return {open_to_all ? -1 : parent.descriptor(), folder, O_RDONLY | O_DIRECTORY};
}

std::string checksum(const std::string& key, std::string_view contents) { return digest(key + digest(contents)); }

bool is_entry(std::string_view name) { return name.substr(0, name.find('.')).size() == digest_length; }

/// Deletes a shard's least recently used files, among them whatever a killed writer left, until the rest fit.
void trim(const File& folder, char shard, std::int64_t capacity) {
  struct Entry {
    std::pair<std::time_t, long> used;
    std::int64_t bytes;
    std::string name;
  };
  DIR* listing = fdopendir(fcntl(folder.descriptor(), F_DUPFD_CLOEXEC, 0));
  if (listing == nullptr) return;
  std::vector<Entry> entries;
  while (const dirent* item = readdir(listing)) {  // NOLINT(concurrency-mt-unsafe): the listing is this thread's own
    struct stat status{};
    if (item->d_name[0] != shard || !is_entry(item->d_name)) continue;
    if (fstatat(folder.descriptor(), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, item->d_name});
  }
  closedir(listing);
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > capacity) unlinkat(folder.descriptor(), entry.name.c_str(), 0);
  }
}

}  // namespace

std::filesystem::path cache_directory() {
  using Path = std::filesystem::path;
  if (const Path chosen = environment("CONVOLT_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const Path caches = environment("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "convolt";
  if (const Path home = environment("HOME"); !home.empty()) return home / ".cache/convolt";
  return {};
}

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::optional<std::string> KernelCache::find(const std::string& key) const {
  const File folder = open_folder(directory_, folder_);
  if (!folder.trusted()) return std::nullopt;
  const File file(folder.descriptor(), key.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  const std::int64_t size = file.status().st_size;
  if (!file.trusted() || size < std::int64_t{digest_length} || size > largest_entry) return std::nullopt;

  std::string entry(size, '\0');
  if (read(file.descriptor(), entry.data(), entry.size()) != size) return std::nullopt;
  std::string contents = entry.substr(digest_length);
  if (!entry.starts_with(checksum(key, contents))) return std::nullopt;
  futimens(file.descriptor(), nullptr);
  return contents;
}

void KernelCache::store(const std::string& key, std::string_view contents) const {
  if (directory_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(directory_.parent_path(), ignored);
  mkdir(directory_.c_str(), 0755);
  mkdir((directory_ / folder_).c_str(), 0755);
  const File folder = open_folder(directory_, folder_);
  if (!folder.trusted()) return;

  // No fsync: an entry that a power cut leaves short fails its checksum.
  const std::string entry = checksum(key, contents).append(contents);
  const std::string draft = fmt::format("{}.{:08x}", key, std::random_device()());
  const File file(folder.descriptor(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL);
  if (file.descriptor() < 0) return;
  const bool written = write(file.descriptor(), entry.data(), entry.size()) == std::ssize(entry);
  if (!written || renameat(folder.descriptor(), draft.c_str(), folder.descriptor(), key.c_str()) != 0) {
    unlinkat(folder.descriptor(), draft.c_str(), 0);
  }
  trim(folder, key.front(), capacity_ / shards);
}

}  // namespace convolt
