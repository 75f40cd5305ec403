// Devices by name, the backend behind each, and their memory.
#include "convolt/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <mutex>

#include "convolt/error.hpp"
#include "runtime/backend.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/simulator/simulator.hpp"

namespace convolt {
namespace {

/// The number that all of `text` spells, or -1.
int whole_number(std::string_view text, int base = 10) {
  int value = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value, base).ptr;
  return end == text.data() + text.size() ? value : -1;
}

std::unique_ptr<Backend> open(const Device& device) {
  switch (device.kind) {
    case DeviceKind::cpu:
      if (device.index != 0) throw DeviceError("all processors are the one device cpu");
      return make_cpu_backend();
    case DeviceKind::sim: return sim::make_backend(device.simulated);
    case DeviceKind::cuda: return make_cuda_backend(device.index);
    case DeviceKind::hip: return make_hip_backend(device.index);
  }
  throw InvalidArgument("a device's kind must be cpu, cuda, hip or sim");
}

/// A GPU that cannot be used is no error until somebody asks for it by name.
void unless_device_error(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
}

void check_range(std::size_t bytes, std::size_t offset, std::size_t size) {
  if (offset <= size && bytes <= size - offset) return;
  throw InvalidArgument(fmt::format("{} bytes at offset {} do not fit a buffer of {} bytes", bytes, offset, size));
}

}  // namespace

Target parse_target(std::string_view text) {
  if (text == "cpu") return {};
  if (text.starts_with("sm_")) {
    const int version = whole_number(text.substr(3, text.size() - (text.ends_with('a') ? 4 : 3)));
    if (version >= 80 && version < 1000) return {Vendor::nvidia, version};
  } else if (text.starts_with("gfx")) {
    const Target target{Vendor::amd, whole_number(text.substr(3), 16)};
    const bool rdna = target.version >= 0x1100 && target.version < 0x1210;
    if (rdna || target == gfx90a || target == gfx942 || target.version == 0x950) return target;
  }
  throw InvalidArgument(
      fmt::format("architecture '{}' must be cpu, sm_80 or later, gfx90a, gfx942, gfx950, gfx11xx or gfx120x", text));
}

std::string to_string(Target target) {
  if (target.vendor == Vendor::amd) return fmt::format("gfx{:x}", target.version);
  return target.is_gpu() ? fmt::format("sm_{}", target.version) : "cpu";
}

Device parse_device(std::string_view text) {
  const std::size_t colon = text.find(':');
  const bool bare = colon == std::string_view::npos;
  const std::string_view detail = bare ? "" : text.substr(colon + 1);
  const auto kind = from_name<DeviceKind>(text.substr(0, colon));
  if (kind == DeviceKind::sim) {
    if (!bare && detail != "cpu") return {.kind = *kind, .simulated = parse_target(detail)};
  } else if (kind) {
    const int index = bare ? 0 : whole_number(detail);
    if (index == 0 || (index > 0 && kind != DeviceKind::cpu)) return {.kind = *kind, .index = index};
  }
  throw InvalidArgument(fmt::format("device '{}' must be cpu, cuda[:N], hip[:N] or sim:ARCH, such as sim:sm_80", text));
}

std::string to_string(const Device& device) {
  if (device.kind == DeviceKind::cpu) return "cpu";
  if (device.kind == DeviceKind::sim) return "sim:" + to_string(device.simulated);
  return fmt::format("{}:{}", name_of(device.kind), device.index);
}

std::vector<Device> devices() {
  static const std::vector<Device> found = [] {
    std::vector<Device> usable;
    for (const auto& [kind, count] :
         {std::pair(DeviceKind::cuda, &cuda_device_count), std::pair(DeviceKind::hip, &hip_device_count)}) {
      unless_device_error([&] {
        for (int index = 0; index < count(); ++index) {
          unless_device_error([&] {
            backend({kind, index});
            usable.push_back({kind, index});
          });
        }
      });
    }
    usable.emplace_back();
    return usable;
  }();
  return found;
}

Backend& backend(const Device& device) {
  struct Opened {
    std::mutex mutex;
    std::vector<std::pair<Device, std::unique_ptr<Backend>>> backends;
  };
  // Never destroyed: plans and buffers in static storage may outlive it, and drivers are gone by then.
  static Opened& opened = *new Opened;
  const std::scoped_lock lock(opened.mutex);
  for (const auto& [known, found] : opened.backends) {
    if (known == device) return *found;
  }
  try {
    return *opened.backends.emplace_back(device, open(device)).second;
  } catch (const DeviceError& error) {
    throw DeviceError(fmt::format("device {} is not available: {}", to_string(device), error.what()));
  }
}

Target target_of(const Device& device) { return backend(device).chip().target; }

void synchronize(const Device& device, Stream stream) { backend(device).synchronize(stream); }

Buffer::Buffer(const Device& device, std::size_t bytes) : device_(device), bytes_(bytes) {
  Backend& owner = backend(device);
  if (bytes > 0) memory_ = owner.allocate(bytes);
}

void Buffer::upload(const void* source, std::size_t bytes, std::size_t offset) {
  check_range(bytes, offset, bytes_);
  if (bytes > 0) backend(device_).copy(static_cast<std::byte*>(data()) + offset, source, bytes);
}

void Buffer::download(void* destination, std::size_t bytes, std::size_t offset) const {
  check_range(bytes, offset, bytes_);
  if (bytes > 0) backend(device_).copy(destination, static_cast<const std::byte*>(data()) + offset, bytes);
}

void Buffer::fill(unsigned char byte) {
  if (bytes_ > 0) backend(device_).fill(data(), byte, bytes_);
}

}  // namespace convolt
