// From kernels to machine code, through the kernel cache. No device is needed.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/program.hpp"
#include "runtime/source.hpp"

namespace convolt {

class Pack;

/// A digest that is equal exactly when two kernels are.
std::string identity(const Kernel& kernel);

struct Binary {
  std::string code;       // a cubin, an AMD code object or, for the simulator, a shared library
  int registers = 0;      // of each thread
  int scratch_bytes = 0;  // of each thread's stack frame: spills, and arrays that could not stay in registers
};

/// Thread-safe.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// From the kernel cache, if it is there.
  Binary compile(const Kernel& kernel) const;
  /// NVIDIA's drivers load nothing from a later major version.
  virtual int major_version() const { return 0; }

 private:
  /// The compiler's name and version, and its options.
  virtual std::string identity() const = 0;
  virtual Source source(const Kernel& kernel) const = 0;
  virtual Binary translate(const Kernel& kernel, const Source& source) const = 0;
};

/// NVRTC or hipRTC. Throws DeviceError if it is not installed, or does not know the target.
std::unique_ptr<Compiler> make_gpu_compiler(Target target);

/// The binaries of these kernels, in order, compiled in parallel.
std::vector<Binary> compile(std::span<const Kernel> kernels, Target target);

/// Launches, each with its kernel's loaded function.
using LoadedLaunches = std::vector<std::pair<Launch, void*>>;

/// Copies a launch's arguments to `arguments`, with its pointers filled in.
void write_arguments(const Launch& launch, const Bindings& bindings, void* arguments);

/// The kernels of one device. Each is compiled once and loaded once, and stays: a captured graph may refer to it.
class LoadedKernels {
 public:
  using Loader = std::function<void*(const Kernel&, const Binary&)>;

  /// A kernel comes from the pack if that has it, whatever the kernel cache holds.
  explicit LoadedKernels(std::function<std::unique_ptr<Compiler>()> make_compiler,
                         std::function<const Pack*()> find_pack = {})
      : make_compiler_(std::move(make_compiler)), find_pack_(std::move(find_pack)) {}

  /// Compiles those that are new, in parallel.
  void prepare(std::span<const Kernel> kernels);
  /// Checks the launches, and leaves out empty ones. `loader` is called on this thread, for kernels that are new.
  LoadedLaunches load(Program program, Target target, const Loader& loader);

 private:
  struct Entry {
    std::mutex mutex;
    Binary binary;
    void* function = nullptr;
  };

  Entry& entry(const Kernel& kernel);
  const Compiler& compiler();
  void compile_once(const Kernel& kernel, Entry& entry);

  std::function<std::unique_ptr<Compiler>()> make_compiler_;
  std::function<const Pack*()> find_pack_;
  std::mutex mutex_;
  std::unique_ptr<Compiler> compiler_;  // made on the first miss, so that all else works without one
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace convolt
