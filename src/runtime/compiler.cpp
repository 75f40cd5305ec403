// Compiling through the cache, in parallel, and once.
#include "runtime/compiler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "runtime/cache.hpp"
#include "runtime/pack.hpp"
#include "runtime/parallel.hpp"

namespace convolt {
namespace {

/// A cache entry is this, then the code.
struct Resources {
  int registers;
  int scratch_bytes;
};
constexpr int entry_format = 1;

}  // namespace

std::string identity(const Kernel& kernel) {
  return digest(fmt::format("{} {} {} {} {}\n{}", kernel.name, kernel.header, kernel.threads, kernel.resident_blocks,
                            kernel.type, kernel.prelude));
}

Binary Compiler::compile(const Kernel& kernel) const {
  const Source input = source(kernel);
  const std::string key = digest(fmt::format("{}\n{}\n{}", entry_format, identity(), input.whole()));

  const KernelCache cache;
  Resources resources{};
  if (const auto entry = cache.find(key); entry && entry->size() > sizeof resources) {
    std::memcpy(&resources, entry->data(), sizeof resources);
    return {entry->substr(sizeof resources), resources.registers, resources.scratch_bytes};
  }
  Binary binary = translate(kernel, input);
  resources = {binary.registers, binary.scratch_bytes};
  cache.store(key, std::string(reinterpret_cast<const char*>(&resources), sizeof resources) + binary.code);
  return binary;
}

std::vector<Binary> compile(std::span<const Kernel> kernels, Target target) {
  if (kernels.empty()) return {};
  const auto compiler = make_gpu_compiler(target);
  const auto first_like = [&](std::size_t index) -> std::size_t {
    return std::ranges::find(kernels, kernels[index]) - kernels.begin();
  };
  std::vector<Binary> binaries(kernels.size());
  parallel_for(kernels.size(), [&](std::size_t index) {
    if (first_like(index) == index) binaries[index] = compiler->compile(kernels[index]);
  });
  for (std::size_t index = 0; index < kernels.size(); ++index) binaries[index] = binaries[first_like(index)];
  return binaries;
}

LoadedKernels::Entry& LoadedKernels::entry(const Kernel& kernel) {
  const std::string key = identity(kernel);
  const std::scoped_lock lock(mutex_);
  return entries_[key];
}

const Compiler& LoadedKernels::compiler() {
  const std::scoped_lock lock(mutex_);
  if (!compiler_) compiler_ = make_compiler_();
  return *compiler_;
}

void LoadedKernels::compile_once(const Kernel& kernel, Entry& entry) {
  const std::scoped_lock lock(entry.mutex);
  if (!entry.binary.code.empty()) return;
  const Pack* pack = find_pack_ ? find_pack_() : nullptr;
  std::optional<Binary> packed = pack != nullptr ? pack->find(kernel) : std::nullopt;
  entry.binary = packed ? std::move(*packed) : compiler().compile(kernel);
}

void LoadedKernels::prepare(std::span<const Kernel> kernels) {
  std::vector<std::pair<const Kernel*, Entry*>> missing;
  for (const Kernel& kernel : kernels) {
    Entry& found = entry(kernel);
    const std::unique_lock lock(found.mutex, std::try_to_lock);
    const bool compiled = lock && !found.binary.code.empty();
    const bool listed = std::ranges::any_of(missing, [&](const auto& job) { return job.second == &found; });
    if (!compiled && !listed) missing.emplace_back(&kernel, &found);
  }
  parallel_for(missing.size(), [&](std::size_t job) { compile_once(*missing[job].first, *missing[job].second); });
}

LoadedLaunches LoadedKernels::load(Program program, Target target, const Loader& loader) {
  for (const auto& step : program.steps) check_launch(std::get<Launch>(step), target);
  prepare(kernels_of(program));
  LoadedLaunches launches;
  for (auto& step : program.steps) {
    auto& launch = std::get<Launch>(step);
    if (launch.blocks == 0) continue;
    Entry& found = entry(launch.kernel);
    const std::scoped_lock lock(found.mutex);
    if (found.function == nullptr) found.function = loader(launch.kernel, found.binary);
    launches.emplace_back(std::move(launch), found.function);
  }
  return launches;
}

void write_arguments(const Launch& launch, const Bindings& bindings, void* arguments) {
  std::memcpy(arguments, launch.arguments.data(), launch.arguments.size());
  for (const Launch::Pointer& pointer : launch.pointers) {
    const void* address = bindings[pointer.address];
    std::memcpy(static_cast<std::byte*>(arguments) + pointer.at, static_cast<const void*>(&address), sizeof address);
  }
}

}  // namespace convolt
