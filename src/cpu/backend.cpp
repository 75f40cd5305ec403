// The CPU as a device: what processor this is, its memory, and programs of host calls.
#include "runtime/backend.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "convolt/error.hpp"
#include "cpu/kernels.hpp"

namespace convolt {
namespace cpu {

#ifdef __x86_64__
InstructionSet best_instruction_set() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::baseline;
  }
  if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw")) return InstructionSet::avx2;
  return __builtin_cpu_supports("avx512bf16") ? InstructionSet::avx512_bf16 : InstructionSet::avx512;
}

const Kernels& kernels_for(InstructionSet instructions) {
  switch (instructions) {
    case InstructionSet::avx2: return kernels_built_for<InstructionSet::avx2>();
    case InstructionSet::avx512: return kernels_built_for<InstructionSet::avx512>();
    case InstructionSet::avx512_bf16: return kernels_built_for<InstructionSet::avx512_bf16>();
    default: return kernels_built_for<InstructionSet::baseline>();
  }
}
#else
InstructionSet best_instruction_set() { return InstructionSet::baseline; }

const Kernels& kernels_for(InstructionSet /*instructions*/) { return kernels_built_for<InstructionSet::baseline>(); }
#endif

}  // namespace cpu

namespace {

/// A field of the first processor in /proc/cpuinfo.
std::string processor_field(std::string_view key, std::string_view otherwise) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with(key) && colon != std::string::npos) return line.substr(colon + 2);
  }
  return std::string(otherwise);
}

/// The bytes of one cache of level 2 or 3. `sysconf` would add up the third-level caches of a processor's dies.
int cache_bytes(int level, int otherwise) {
  int kib = 0;
  std::ifstream(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", level)) >> kib;
  return kib > 0 ? kib << 10 : otherwise;
}

/// Nothing here may depend on how many threads are in use, or on the clock of the moment: plans are made from it.
Chip this_processor() {
  const InstructionSet instructions = cpu::best_instruction_set();
  const cpu::Kernels& kernels = cpu::kernels_for(instructions);
  const int threads = static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
  return {.name = fmt::format("{} ({})", processor_field("model name", "CPU"), name_of(instructions)),
          .multiprocessors = threads,
          .shared_per_multiprocessor = cache_bytes(2, 512 << 10),
          .cache_bytes = cache_bytes(3, 32 << 20),
          .clocks_per_microsecond = 4000,
          .bytes_per_microsecond = 40e3 * std::min(threads, 8),
          .vector_fma_per_clock = 2.0 * kernels.lanes,
          .matrix_fma_per_clock = (kernels.multiplies_pairs ? 4.0 : 2.0) * kernels.lanes};
}

class HostProgram final : public Executable {
 public:
  explicit HostProgram(Program program) : program_(std::move(program)) {}

  void run(const Bindings& bindings, Stream /*stream*/) const override {
    for (const auto& step : program_.steps) std::get<HostCall>(step)(bindings);
  }

 private:
  Program program_;
};

class CpuBackend final : public Backend {
 public:
  const Chip& chip() const override { return chip_; }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0)
      throw OutOfMemory(fmt::format("cpu: cannot allocate {} bytes", bytes));
    return {memory, std::free};
  }
  void copy(void* destination, const void* source, std::size_t bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes, static_cast<std::byte*>(destination));
  }
  void fill(void* destination, unsigned char byte, std::size_t bytes) override {
    std::fill_n(static_cast<unsigned char*>(destination), bytes, byte);
  }
  void synchronize(Stream /*stream*/) override {}

  void prepare(std::span<const Kernel> /*kernels*/) override {}
  std::unique_ptr<Executable> load(Program program) override {
    return std::make_unique<HostProgram>(std::move(program));
  }

  std::vector<double> time(const std::function<void(Stream)>& enqueue, int samples) override {
    enqueue({});  // touches the pages and wakes the threads
    std::vector<double> microseconds(samples);
    for (double& sample : microseconds) {
      const auto start = std::chrono::steady_clock::now();
      enqueue({});
      sample = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return microseconds;
  }

 private:
  Chip chip_ = this_processor();
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend() { return std::make_unique<CpuBackend>(); }

}  // namespace convolt
