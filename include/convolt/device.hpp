// Devices, their streams and their memory.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "convolt/names.hpp"

namespace convolt {

enum class DeviceKind { cpu, cuda, hip, sim };
constexpr auto enumerators(DeviceKind) { return spelled("cpu", "cuda", "hip", "sim"); }

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  Target simulated{};  // for `sim` alone

  friend bool operator==(const Device&, const Device&) = default;
};

/// Reads `cpu`, `cuda[:N]`, `hip[:N]` or `sim:ARCH`.
Device parse_device(std::string_view text);
std::string to_string(const Device& device);

/// Reads `cpu`, `sm_80`, `sm_90a`, `gfx942` and the like.
Target parse_target(std::string_view text);
std::string to_string(Target target);

/// The GPUs of this machine, then its CPU. The simulator is never listed.
std::vector<Device> devices();
inline Device best_device() { return devices().front(); }

Target target_of(const Device& device);

/// A `cudaStream_t` or `hipStream_t`. Null is the default stream; the CPU and the simulator ignore it.
struct Stream {
  void* handle = nullptr;
};

void synchronize(const Device& device, Stream stream = {});

/// Owns memory on a device, aligned to 256 bytes, for programs that have no allocator of their own.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Device& device, std::size_t bytes);

  void* data() const { return memory_.get(); }
  std::size_t size() const { return bytes_; }

  /// These wait for the device, and return when done.
  void upload(const void* source, std::size_t bytes, std::size_t offset = 0);
  void download(void* destination, std::size_t bytes, std::size_t offset = 0) const;
  void fill(unsigned char byte);

 private:
  Device device_;
  std::size_t bytes_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace convolt
