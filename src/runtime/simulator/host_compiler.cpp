// Runs the host's C++ compiler on a kernel, and loads the result.
#include "runtime/simulator/host_compiler.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "convolt/error.hpp"
#include "runtime/log.hpp"

namespace convolt::sim {
namespace {

using Path = std::filesystem::path;
using Command = std::vector<std::string>;

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = Path(environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR")) / "convolt-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw DeviceError("the simulator cannot make the folder " + pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    remove_all(path_, ignored);
  }

  Path write(const Path& name, std::string_view contents) const {
    Path file = path_ / name;
    create_directories(file.parent_path());
    if (!(std::ofstream(file) << contents << std::flush))
      throw DeviceError("the simulator cannot write " + file.string());
    return file;
  }

  std::string read(const Path& name) const {
    return (std::ostringstream() << std::ifstream(path_ / name).rdbuf()).str();
  }

  /// Runs a command in this folder, and returns what it printed. Throws if it fails.
  std::string run(Command command, std::string_view purpose) const {
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, path_.c_str());
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "output", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t child = 0;
    int status = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) {
      throw DeviceError(
          fmt::format("the simulator needs a C++ compiler, and cannot run '{}'; set CONVOLT_SIM_CXX", words[0]));
    }
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (status != 0) throw DeviceError(fmt::format("'{}' failed to {}:\n{}", words[0], purpose, read("output")));
    return read("output");
  }

 private:
  Path path_;
};

class HostCompiler final : public Compiler {
 public:
  explicit HostCompiler(Target target) : target_(target) {
    const std::string program(environment("CONVOLT_SIM_CXX").empty() ? "c++" : environment("CONVOLT_SIM_CXX"));
    // Tests compile far more than they run. A kernel links to nothing: the process already has all that it calls.
    command_ = {program,
                "-std=c++20",
                "-Og",
                "-pipe",
                "-w",
                "-fPIC",
                "-shared",
                "-nostdlib",
                "-fno-strict-aliasing",
                "-ffp-contract=off",
                "-fvisibility-inlines-hidden",
                "-Wl,-Bsymbolic",
                "-I.",
                "entry.cpp",
                "-o",
                "kernel.so"};
#ifdef __x86_64__
    if (__builtin_cpu_supports("fma")) command_.emplace_back("-mfma");
#endif
    version_ = ScratchFolder().run({program, "-v"}, "tell its version");
  }

 private:
  std::string identity() const override { return fmt::format("{}{}", version_, fmt::join(command_, " ")); }
  Source source(const Kernel& kernel) const override { return source_of(kernel, target_, true); }

  Binary translate(const Kernel& kernel, const Source& source) const override {
    const ScratchFolder folder;
    folder.write("entry.cpp", source.text);
    for (const auto& [path, text] : source.headers) folder.write(path, text);
    folder.run(command_, "compile " + kernel.name);
    return {.code = folder.read("kernel.so")};
  }

  Target target_;
  Command command_;
  std::string version_;
};

}  // namespace

std::unique_ptr<Compiler> make_host_compiler(Target target) { return std::make_unique<HostCompiler>(target); }

void* load_host_binary(const Kernel& kernel, const Binary& binary) {
  // Kernels call the models in this library, whose symbols a host such as Python has kept out of their sight.
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_host_binary), &self);
  dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);

  const ScratchFolder folder;
  void* library = dlopen(folder.write(kernel.name + ".so", binary.code).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, kernel.name.c_str()) : nullptr;
  if (entry != nullptr) return entry;
  throw DeviceError(
      fmt::format("the simulator cannot load {}: {}", kernel.name, dlerror()));  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace convolt::sim
