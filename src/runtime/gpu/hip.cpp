// AMD's GPUs, through the HIP runtime of ROCm 6 or 7. Numbers and layouts are those of hip_runtime_api.h.
#include <algorithm>
#include <string_view>

#include "convolt/error.hpp"
#include "runtime/gpu/gpu.hpp"

namespace convolt {
namespace {

/// hipDeviceProp_tR0600, of which only the architecture's name has no attribute of its own.
struct alignas(8) Properties {
  char before[1160];
  char architecture[256];  // such as "gfx942:sramecc+:xnack-"
  char after[56];
};
static_assert(sizeof(Properties) == 1472);

struct Hip : Driver {
  Hip() : Driver(Library("ROCm's HIP runtime", "CONVOLT_HIP_RUNTIME", rocm_candidates("libamdhip64.so")), false) {}

  Call<Properties*, int> get_properties{this, "hipGetDevicePropertiesR0600"};
  Call<int*> current_device{this, "hipGetDevice"};
  Call<int> set_device{this, "hipSetDevice"};
  Call<void*, const void*, std::size_t, int> copy{this, "hipMemcpy"};
  Call<Handle*, const void*> load_module{this, "hipModuleLoadData"};
  Call<Handle*, Handle, const char*> get_function{this, "hipModuleGetFunction"};
  /// The function, the grid's and the block's three sides, shared bytes, the stream, parameters, and extra options.
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**> launch{
      this, "hipModuleLaunchKernel"};
};

const Hip& hip() {
  static const Hip& driver = *new Hip;  // outlives buffers in static storage
  return driver;
}

class HipGpu final : public Gpu {
 public:
  explicit HipGpu(int index) : Gpu(hip(), {.kind = DeviceKind::hip, .index = index}) {
    Properties properties{};
    hip_.get_properties(&properties, handle());
    const std::string_view architecture = properties.architecture;
    try {
      measure_chip(parse_target(architecture.substr(0, architecture.find(':'))),
                   {.multiprocessors = 63, .kilohertz = 5});
    } catch (const InvalidArgument& error) {
      throw DeviceError(error.what());
    }
  }

 private:
  int enter() const override {
    int previous = 0;
    hip_.current_device(&previous);
    if (previous == handle()) return -1;
    hip_.set_device(handle());
    return previous;
  }

  void leave(int previous) const noexcept override { hip_.set_device.attempt(previous); }

  void transfer(void* destination, const void* source, std::size_t bytes) const override {
    constexpr int direction_from_addresses = 4;
    hip_.copy(destination, source, bytes, direction_from_addresses);
  }

  Handle load_function(const Kernel& kernel, const Binary& binary) const override {
    Handle module = nullptr;
    Handle function = nullptr;
    hip_.load_module(&module, binary.code.data());
    hip_.get_function(&function, module, kernel.name.c_str());
    return function;
  }

  void launch(Handle function, const Launch& launch, std::byte* arguments, const Bindings& /*bindings*/,
              Stream stream) const override {
    const int shared_bytes = std::max(launch.shared_bytes, 4);  // block_any borrows some
    void* parameters[] = {arguments};
    const int status = hip_.launch.attempt(function, launch.blocks, 1, 1, launch.kernel.threads, 1, 1, shared_bytes,
                                           stream.handle, parameters, nullptr);
    if (status != 0) hip_.fail(status, "launching " + launch.kernel.name);
  }

  const Hip& hip_ = hip();
};

}  // namespace

std::unique_ptr<Backend> make_hip_backend(int index) { return std::make_unique<HipGpu>(index); }

int hip_device_count() {
  int count = 0;
  hip().device_count(&count);
  return count;
}

}  // namespace convolt
