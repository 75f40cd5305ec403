// Writes a kernel's entry point, and gathers its headers from those that runtime.cmake embeds.
#include "runtime/source.hpp"

#include <fmt/format.h>

#include "convolt/error.hpp"
#include "runtime/cache.hpp"
#include "tile/base.cuh"

extern "C" const char convolt_embedded_sources[];

namespace convolt {
namespace {

using Headers = decltype(Source::headers);

const Headers& embedded_headers() {
  static const Headers& headers = *[] {
    auto* all = new Headers;  // never destroyed: another thread may still be compiling at exit
    for (const char* next = convolt_embedded_sources; *next != '\0';) {
      const std::string_view path = next;
      const std::string_view text = path.data() + path.size() + 1;
      all->emplace(path, text);
      next = text.data() + text.size() + 1;
    }
    return all;
  }();
  return headers;
}

/// Conditions are not evaluated, so this may gather a header that the compiler will skip.
void gather_includes(std::string_view text, Headers& found) {
  constexpr std::string_view directive = "\n#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive, at)) {
    at += directive.size();
    const std::string_view path = text.substr(at, text.find('"', at) - at);
    const auto header = embedded_headers().find(path);
    if (header == embedded_headers().end()) throw Error(fmt::format("no embedded header is called '{}'", path));
    if (found.insert(*header).second) gather_includes(header->second, found);
  }
}

std::string entry_declaration(const Kernel& kernel, Target target, bool simulated) {
  if (simulated) return fmt::format("void {}(const Entry::Arguments& arguments)", kernel.name);
  if (target.vendor == Vendor::nvidia) {
    return fmt::format(
        "__global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ Entry::Arguments arguments)",
        kernel.threads, kernel.resident_blocks, kernel.name);
  }
  // No cap on registers: `resident_blocks` is chosen for NVIDIA's register file, and here would only force spills.
  return fmt::format("__global__ void __launch_bounds__({}) {}(const Entry::Arguments arguments)", kernel.threads,
                     kernel.name);
}

}  // namespace

std::string Source::whole() const {
  std::string all = text;
  for (const auto& [path, header] : headers) all.append(path).append(header);
  return all;
}

Source source_of(const Kernel& kernel, Target target, bool simulated) {
  constexpr std::string_view outline = R"(#define CONVOLT_VENDOR {vendor}
#define CONVOLT_VERSION {version}
{opening}
#include "tile/isa.cuh"
#include "{header}"
namespace convolt::tile {{
{prelude}
using KernelType = {type};
template <class T> constexpr bool waits_itself = requires {{ T::waits_for_previous_kernel; }};
}}
{closing}
using Entry = convolt::tile::KernelType;
extern "C" {declaration} {{
  if constexpr (!convolt::tile::waits_itself<Entry>) convolt::tile::wait_for_previous_kernel();
  Entry::run({arguments});
}}
)";
  // Device code carries no __device__ marks: NVRTC has an option for that, and hipRTC a pragma. hipRTC also leaves
  // large lambdas out of line, which forces their registers into memory; and it supposes that the host may overwrite
  // any constant that has a public name, and so would not fold it.
  const bool amd = target.vendor == Vendor::amd;
  const char* opening = amd ? R"(#pragma clang force_cuda_host_device begin
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
namespace {)"
                            : "";
  const char* closing = amd ? "}\n#pragma clang attribute pop\n#pragma clang force_cuda_host_device end" : "";
  // Read where they lie, AMD's arguments are fetched when needed. By name, all are fetched at once, and then spilled.
  const char* arguments =
      amd && !simulated ? "*(const Entry::Arguments*)__builtin_amdgcn_kernarg_segment_ptr()" : "arguments";
  using fmt::arg;
  Source source;
  source.text = fmt::format(outline, arg("vendor", amd ? "amd" : "nvidia"), arg("version", target.version),
                            arg("opening", simulated ? "#define CONVOLT_SIMULATOR" : opening),
                            arg("closing", simulated ? "" : closing), arg("header", kernel.header),
                            arg("prelude", kernel.prelude), arg("type", kernel.type), arg("arguments", arguments),
                            arg("declaration", entry_declaration(kernel, target, simulated)));
  gather_includes(source.text, source.headers);
  return source;
}

std::string sources_digest(Target target) {
  return digest(Source{source_of({.header = "tile/isa.cuh"}, target, false).text, embedded_headers()}.whole());
}

}  // namespace convolt
