// NVRTC and hipRTC, whose interfaces differ in little but their prefix.
#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "convolt/device.hpp"
#include "convolt/error.hpp"
#include "runtime/compiler.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/log.hpp"

namespace convolt {
namespace {

using Path = std::filesystem::path;

struct Rtc {
  Rtc(Library opened, const std::string& prefix, const std::string& code_name) : library(std::move(opened)) {
    library.bind(create, prefix + "CreateProgram");
    library.bind(destroy, prefix + "DestroyProgram");
    library.bind(compile, prefix + "CompileProgram");
    library.bind(log_size, prefix + "GetProgramLogSize");
    library.bind(log, prefix + "GetProgramLog");
    library.bind(code_size, prefix + "Get" + code_name + "Size");
    library.bind(code, prefix + "Get" + code_name);
    library.bind(error_text, prefix + "GetErrorString");
    int (*get_version)(int* major, int* minor) = nullptr;
    library.bind(get_version, prefix + "Version");
    get_version(&version.first, &version.second);
    // The version leaves out the patch level; the file's size tells such builds apart.
    std::error_code ignored;
    identity = fmt::format("{} {}.{} {}", prefix, version.first, version.second, file_size(library.path(), ignored));
  }

  Library library;
  std::pair<int, int> version;
  std::string identity;
  int (*create)(void** program, const char* text, const char* name, int headers, const char* const* header_texts,
                const char* const* header_paths) = nullptr;
  int (*destroy)(void** program) = nullptr;
  int (*compile)(void* program, int count, const char* const* options) = nullptr;
  int (*log_size)(void* program, std::size_t* size) = nullptr;
  int (*log)(void* program, char* text) = nullptr;
  int (*code_size)(void* program, std::size_t* size) = nullptr;
  int (*code)(void* program, char* bytes) = nullptr;
  const char* (*error_text)(int status) = nullptr;
};

/// How one of the two is told what to do, and how its log reports on the result.
struct Dialect {
  std::vector<std::string> options;
  std::vector<std::string_view> register_labels;  // each is followed by a count, and the counts add up
  std::string_view scratch_label;                 // the next number after it is the size; {} is the kernel's name
};

int number_after(const std::string& log, std::string_view label) {
  const std::size_t label_at = log.find(label);
  if (label_at == std::string::npos) return 0;
  const std::size_t digits = std::min(log.find_first_of("0123456789", label_at + label.size()), log.size());
  return static_cast<int>(std::strtol(&log[digits], nullptr, 10));
}

class RtcCompiler final : public Compiler {
 public:
  RtcCompiler(const Rtc& rtc, Target target, Dialect dialect)
      : rtc_(rtc), target_(target), dialect_(std::move(dialect)) {}

  int major_version() const override { return rtc_.version.first; }

 private:
  std::string identity() const override {
    return fmt::format("{} {}", rtc_.identity, fmt::join(dialect_.options, " "));
  }
  Source source(const Kernel& kernel) const override { return source_of(kernel, target_, false); }

  /// A kernel that spills is tried again as frugal, and then with the registers of ever fewer resident blocks.
  Binary translate(const Kernel& kernel, const Source& source) const override {
    Binary best = attempt(kernel, source, {});
    Kernel relaxed = kernel;
    for (int left = second_tries(kernel); left > 0 && best.scratch_bytes > 0; --left, --relaxed.resident_blocks) {
      Binary next = attempt(relaxed, this->source(relaxed), {"-DCONVOLT_FRUGAL"});
      if (next.scratch_bytes < best.scratch_bytes) best = std::move(next);
    }
    return best;
  }

  /// Residency caps no registers on AMD.
  int second_tries(const Kernel& kernel) const { return target_.vendor == Vendor::amd ? 1 : kernel.resident_blocks; }

  Binary attempt(const Kernel& kernel, const Source& source, std::vector<const char*> options) const {
    const auto check = [&](int status, std::string_view log = {}) {
      if (status == 0) return;
      throw DeviceError(fmt::format("{} does not compile for {}: {}\n{}", kernel.name, to_string(target_),
                                    rtc_.error_text(status), log));
    };
    std::vector<const char*> paths;
    std::vector<const char*> texts;
    for (const auto& [path, text] : source.headers) {
      paths.push_back(path.data());
      texts.push_back(text.data());
    }
    for (const std::string& option : dialect_.options) options.push_back(option.c_str());

    void* program = nullptr;
    check(rtc_.create(&program, source.text.c_str(), "entry.cu", static_cast<int>(paths.size()), texts.data(),
                      paths.data()));
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, rtc_.destroy);
    const auto fetch = [&](auto* get_size, auto* get) {
      std::size_t size = 0;
      check(get_size(program, &size));
      std::string bytes(size, '\0');
      if (size > 0) check(get(program, bytes.data()));
      return bytes;
    };
    const int status = rtc_.compile(program, static_cast<int>(options.size()), options.data());
    const std::string log = fetch(rtc_.log_size, rtc_.log);
    check(status, log.c_str());

    Binary binary{.code = fetch(rtc_.code_size, rtc_.code)};
    for (const std::string_view label : dialect_.register_labels) binary.registers += number_after(log, label);
    binary.scratch_bytes = number_after(log, fmt::format(fmt::runtime(dialect_.scratch_label), kernel.name));
    return binary;
  }

  const Rtc& rtc_;
  Target target_;
  Dialect dialect_;
};

/// On the loader's path; in NVIDIA's wheels, beside any Python package that has a library loaded; in a toolkit.
std::vector<Path> nvrtc_candidates() {
  std::vector<Path> folders{""};
  for (const Path& loaded : loaded_folders()) {
    for (Path folder = loaded; folder.has_relative_path(); folder = folder.parent_path()) {
      if (!folder.filename().string().ends_with("-packages")) continue;
      const Path newer = folder / "nvidia/cu13/lib";
      if (!std::ranges::contains(folders, newer))
        folders.insert(folders.end(), {newer, folder / "nvidia/cuda_nvrtc/lib"});
    }
  }
  for (const Path toolkit : {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string_view("/usr/local/cuda")}) {
    if (!toolkit.empty()) folders.push_back(toolkit / "lib64");
  }
  // A driver cannot load what a later major version compiles.
  const int driver = cuda_driver_version();
  std::vector<Path> candidates;
  for (const Path& folder : folders) {
    if (driver == 0 || driver >= 13000) candidates.push_back(folder / "libnvrtc.so.13");
    candidates.push_back(folder / "libnvrtc.so.12");
  }
  return candidates;
}

const Rtc& nvrtc() {
  static const Rtc& rtc = *[] {
    auto* opened = new Rtc(Library("NVRTC", "CONVOLT_NVRTC", nvrtc_candidates()), "nvrtc", "CUBIN");
    // NVRTC opens this by its bare name, which finds nothing outside the loader's path unless it is already loaded.
    const auto builtins = fmt::format("libnvrtc-builtins.so.{}.{}", opened->version.first, opened->version.second);
    dlopen((opened->library.path().parent_path() / builtins).c_str(), RTLD_LAZY | RTLD_LOCAL);
    return opened;
  }();
  return rtc;
}

std::unique_ptr<Compiler> make_nvrtc(Target target) {
  const Rtc& rtc = nvrtc();
  if (rtc.version < std::pair(12, 4)) {
    throw DeviceError(
        fmt::format("the NVRTC at {} is version {}.{}, but must be 12.4 or later; set CONVOLT_NVRTC to a newer one",
                    rtc.library.path().string(), rtc.version.first, rtc.version.second));
  }
  Dialect dialect{.options = {"-std=c++20", "-default-device", "-minimal", "--ptxas-options=-v",
                              "-arch=" + to_string(target) + (target.has_wgmma() ? "a" : "")},
                  .register_labels = {": Used"},
                  .scratch_label = "Function properties for {}\n"};
  if (rtc.version >= std::pair(12, 9)) dialect.options.emplace_back("-no-cache");  // its own cache keeps no log
  return std::make_unique<RtcCompiler>(rtc, target, std::move(dialect));
}

/// hipRTC crashes on a target that its back end, the code object manager, does not know.
void check_known_to_hiprtc(const Rtc& rtc, Target target) {
  std::vector<Path> candidates;
  for (const Path& folder : {rtc.library.path().parent_path(), Path()}) {
    for (const char* name : {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"})
      candidates.push_back(folder / name);
  }
  const Library manager("ROCm's code object manager", "CONVOLT_COMGR", candidates);
  int (*get_count)(std::size_t* count) = nullptr;
  int (*get_name)(std::size_t index, const char** name) = nullptr;
  manager.bind(get_count, "amd_comgr_get_isa_count");
  manager.bind(get_name, "amd_comgr_get_isa_name");
  std::size_t count = 0;
  get_count(&count);
  for (std::size_t index = 0; index < count; ++index) {
    const char* name = "";
    get_name(index, &name);
    if (name == "amdgcn-amd-amdhsa--" + to_string(target)) return;
  }
  throw DeviceError(fmt::format("the hipRTC at {} does not know {}; install a newer ROCm", rtc.library.path().string(),
                                to_string(target)));
}

std::unique_ptr<Compiler> make_hiprtc(Target target) {
  static const Rtc& rtc =
      *new Rtc(Library("hipRTC", "CONVOLT_HIPRTC", rocm_candidates("libhiprtc.so")), "hiprtc", "Code");
  check_known_to_hiprtc(rtc, target);
  Dialect dialect{.options = {"-std=c++20", "-O3", "-fno-strict-aliasing", "-Rpass-analysis=kernel-resource-usage",
                              "--offload-arch=" + to_string(target)},
                  .register_labels = {" VGPRs:", " AGPRs:"},
                  .scratch_label = "ScratchSize"};
  return std::make_unique<RtcCompiler>(rtc, target, std::move(dialect));
}

}  // namespace

std::unique_ptr<Compiler> make_gpu_compiler(Target target) {
  if (target.vendor == Vendor::nvidia) return make_nvrtc(target);
  if (target.vendor == Vendor::amd) return make_hiprtc(target);
  throw InvalidArgument("the architecture is cpu, whose kernels need no compiling");
}

}  // namespace convolt
