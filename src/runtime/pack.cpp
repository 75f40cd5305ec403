// A pack is a line of text, then an entry for the notes and for each kernel, each followed by a zlib stream.
#include "runtime/pack.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "convolt/device.hpp"
#include "convolt/error.hpp"
#include "runtime/cache.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/log.hpp"

namespace convolt {
namespace {

using Path = std::filesystem::path;

constexpr int pack_version = 2;
constexpr std::uint32_t largest_code = 256 << 20;

struct Entry {
  std::array<char, 32> key;
  std::int32_t registers;
  std::int32_t scratch_bytes;
  std::uint32_t code_bytes;
  std::uint32_t packed_bytes;
};

/// The compiler's major version follows it.
std::string heading(Target target) {
  return fmt::format("convolt pack {} {} {} ", pack_version, to_string(target), sources_digest(target));
}

std::string notes_key() { return digest("notes"); }

void append_entry(std::string& contents, const std::string& key, const Binary& binary) {
  const auto& [code, registers, scratch_bytes] = binary;
  uLongf bytes = compressBound(code.size());
  std::string packed(bytes, '\0');
  if (compress2(reinterpret_cast<Bytef*>(packed.data()), &bytes, reinterpret_cast<const Bytef*>(code.data()),
                code.size(), Z_BEST_COMPRESSION) != Z_OK) {
    throw std::bad_alloc();
  }
  Entry entry{{}, registers, scratch_bytes, static_cast<std::uint32_t>(code.size()), static_cast<std::uint32_t>(bytes)};
  key.copy(entry.key.data(), entry.key.size());
  contents.append(reinterpret_cast<const char*>(&entry), sizeof entry).append(packed, 0, bytes);
}

Entry entry_at(const std::string& contents, std::size_t offset) {
  Entry entry{};
  std::memcpy(&entry, &contents[offset], sizeof entry);
  return entry;
}

Path library_folder() {
  Dl_info library{};
  dladdr(&pack_version, &library);
  return Path(library.dli_fname).parent_path();
}

std::unique_ptr<Pack> open_pack(Target target) {
  if (environment("CONVOLT_PACK") == "none") return nullptr;
  for (const Path& file :
       {Path(environment("CONVOLT_PACK")), library_folder() / ("convolt-" + to_string(target) + ".pack")}) {
    try {
      if (!file.empty()) return std::make_unique<Pack>(file, target);
    } catch (const Error& error) {
      std::error_code ignored;
      if (file == environment("CONVOLT_PACK") || exists(file, ignored))
        log_line(fmt::format("# pack passed over: {}", error.what()));
    }
  }
  return nullptr;
}

}  // namespace

Pack::Pack(const Path& file, Target target) {
  const std::string expected = heading(target);
  std::ifstream stream(file, std::ios::binary);
  std::string line;
  if (!std::getline(stream, line) || !line.starts_with(expected)) {
    throw Error(fmt::format("{} is no pack of this version's kernels for {}", file.string(), to_string(target)));
  }
  const long compiler = std::strtol(&line[expected.size()], nullptr, 10);
  const int driver = target.vendor == Vendor::nvidia ? cuda_driver_version() / 1000 : 0;
  if (driver > 0 && driver < compiler) {
    throw Error(fmt::format("{} needs a driver for CUDA {}, but this one is for {}", file.string(), compiler, driver));
  }
  std::ostringstream rest;
  rest << stream.rdbuf();
  contents_ = std::move(rest).str();
  for (std::size_t offset = 0; offset + sizeof(Entry) <= contents_.size();) {
    const Entry entry = entry_at(contents_, offset);
    const std::size_t end = offset + sizeof entry + entry.packed_bytes;
    if (end > contents_.size() || entry.code_bytes > largest_code) break;
    offsets_.emplace(std::string(entry.key.begin(), entry.key.end()), std::exchange(offset, end));
  }
}

std::string Pack::notes() const { return unpack(notes_key()).value_or({}).code; }

std::optional<Binary> Pack::unpack(const std::string& key) const {
  const auto found = offsets_.find(key);
  if (found == offsets_.end()) return std::nullopt;
  const Entry entry = entry_at(contents_, found->second);
  Binary binary{std::string(entry.code_bytes, '\0'), entry.registers, entry.scratch_bytes};
  uLongf bytes = entry.code_bytes;
  const int status =
      uncompress(reinterpret_cast<Bytef*>(binary.code.data()), &bytes,
                 reinterpret_cast<const Bytef*>(&contents_[found->second + sizeof entry]), entry.packed_bytes);
  return status == Z_OK && bytes == entry.code_bytes ? std::optional(std::move(binary)) : std::nullopt;
}

const Pack* pack_for(Target target) {
  static std::mutex mutex;
  static auto& packs = *new std::map<std::string, std::unique_ptr<Pack>>;  // never destroyed: threads may plan at exit
  if (!target.is_gpu()) return nullptr;
  const std::scoped_lock lock(mutex);
  const auto [place, is_new] = packs.try_emplace(to_string(target));
  if (is_new) place->second = open_pack(target);
  return place->second.get();
}

void write_pack(const Path& file, Target target, std::span<const Kernel> kernels, std::span<const Binary> binaries,
                const std::string& notes) {
  std::string contents = fmt::format("{}{}\n", heading(target), make_gpu_compiler(target)->major_version());
  append_entry(contents, notes_key(), {notes});
  for (const auto& [kernel, binary] : std::views::zip(kernels, binaries))
    append_entry(contents, identity(kernel), binary);
  if (!(std::ofstream(file, std::ios::binary) << contents << std::flush)) throw Error("cannot write " + file.string());
}

}  // namespace convolt
