// NVIDIA's GPUs, through the driver of CUDA 12 or later. Numbers and layouts are those of cuda.h.
#include <fmt/format.h>

#include <bit>
#include <cstring>

#include "convolt/error.hpp"
#include "runtime/gpu/gpu.hpp"
#include "runtime/log.hpp"

namespace convolt {
namespace {

struct LaunchAttribute {
  static constexpr int cluster_dimension = 4;
  static constexpr int programmatic_stream_serialization = 6;

  int id;
  alignas(8) unsigned value[16];
};
static_assert(sizeof(LaunchAttribute) == 72);

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};
static_assert(sizeof(LaunchConfig) == 56);

struct Cuda : Driver {
  Cuda() : Driver(Library("NVIDIA's driver", "CONVOLT_CUDA_DRIVER", {"libcuda.so.1"}), true) { get_version(&version); }

  int version = 0;  // 12030 is 12.3
  Call<int*> get_version{this, "cuDriverGetVersion"};
  Call<Handle*, int> retain_primary_context{this, "cuDevicePrimaryCtxRetain"};
  Call<Handle*> current_context{this, "cuCtxGetCurrent"};
  Call<int*> current_device{this, "cuCtxGetDevice"};
  Call<Handle> push_context{this, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{this, "cuCtxPopCurrent_v2"};
  Call<void*, const void*, std::size_t> copy{this, "cuMemcpy"};

  Call<Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned> load_library{this, "cuLibraryLoadData"};
  Call<Handle*, Handle, const char*> get_kernel{this, "cuLibraryGetKernel"};
  Call<Handle*, Handle> get_function{this, "cuKernelGetFunction"};
  Call<int*, int, Handle, int> kernel_attribute{this, "cuKernelGetAttribute"};
  Call<int, int, Handle, int> set_kernel_attribute{this, "cuKernelSetAttribute"};
  Call<const LaunchConfig*, Handle, void**, void**> launch{this, "cuLaunchKernelEx"};

  /// The map, type, rank, address, sizes and strides; the box; then steps, interleave, swizzle, promotion and fill.
  template <class... Box>
  using Encode =
      Call<void*, int, int, void*, const std::int64_t*, const std::int64_t*, Box..., const int*, int, int, int, int>;
  Encode<const int*> encode_tiled{this, "cuTensorMapEncodeTiled"};
  Encode<const int*, const int*, int, int> encode_im2col{this, "cuTensorMapEncodeIm2col"};
};

const Cuda& cuda() {
  static const Cuda& driver = *new Cuda;  // outlives buffers in static storage
  return driver;
}

int map_type(DataType type) {
  switch (type) {
    case DataType::f16: return 6;
    case DataType::bf16: return 9;
    case DataType::tf32: return 11;
    default: return 7;
  }
}

void encode_map(const Cuda& driver, std::byte* map, const TensorMapSpec& spec, void* address) {
  constexpr int no_interleave = 0;
  constexpr int promote_to_128_bytes = 2;
  constexpr int fill_with_zeros = 0;
  const int swizzle = std::bit_width(static_cast<unsigned>(spec.swizzle / 32));
  const auto encode = [&](const auto& call, auto... box) {
    call(map, map_type(spec.dtype), spec.rank, address, spec.sizes.data(), &spec.strides[1], box..., spec.steps.data(),
         no_interleave, swizzle, promote_to_128_bytes, fill_with_zeros);
  };
  if (spec.im2col) {
    encode(driver.encode_im2col, spec.lower_corner.data(), spec.upper_corner.data(), spec.box[0], spec.box[1]);
  } else {
    encode(driver.encode_tiled, spec.box.data());
  }

  // Drivers up to 13.1 set a bit that NVIDIA's own libraries clear again for tensors under 128 KiB.
  std::int64_t span = spec.sizes[0] * size_of(spec.dtype);
  for (int axis = 1; axis < spec.rank; ++axis) span += (spec.sizes[axis] - 1) * spec.strides[axis];
  constexpr int bit = 64 + 21;
  if (driver.version <= 13010 && span < (128 << 10)) map[bit / 8] &= ~std::byte{1 << bit % 8};
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int index) : Gpu(cuda(), {.kind = DeviceKind::cuda, .index = index}) {
    constexpr int capability_major = 75;
    constexpr int capability_minor = 76;
    const Target target{Vendor::nvidia, attribute(capability_major) * 10 + attribute(capability_minor)};
    if (target.version < 80) {
      throw DeviceError(fmt::format("cuda:{} is {}, but must be sm_80 or later", index, to_string(target)));
    }
    measure_chip(
        target,
        {.multiprocessors = 16, .kilohertz = 13, .memory_kilohertz = 36, .memory_bus_bits = 37, .cache_bytes = 38});
    // Graphs can capture an overlapped launch from 12.3 on.
    overlaps_launches_ = target.version >= 90 && cuda_.version >= 12030 && !switched_on("CONVOLT_SERIAL_LAUNCHES");
  }

 private:
  int enter() const override {
    Handle context = nullptr;
    cuda_.current_context(&context);
    if (context != nullptr) {
      int device = -1;
      cuda_.current_device(&device);
      if (device == handle()) return -1;
    }
    // Not before it is needed: a context takes hundreds of megabytes of the device's memory.
    const std::scoped_lock lock(mutex_);
    if (primary_context_ == nullptr) cuda_.retain_primary_context(&primary_context_, handle());
    cuda_.push_context(primary_context_);
    return 0;
  }

  void leave(int /*previous*/) const noexcept override {
    Handle popped = nullptr;
    cuda_.pop_context.attempt(&popped);
  }

  void transfer(void* destination, const void* source, std::size_t bytes) const override {
    cuda_.copy(destination, source, bytes);
  }

  /// A library's kernel, unlike a module's function, can be launched in any context.
  Handle load_function(const Kernel& kernel, const Binary& binary) const override {
    constexpr int static_shared_bytes = 1;
    constexpr int most_dynamic_shared_bytes = 8;
    Handle library = nullptr;
    Handle loaded = nullptr;
    cuda_.load_library(&library, binary.code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    cuda_.get_kernel(&loaded, library, kernel.name.c_str());
    int taken = 0;
    cuda_.kernel_attribute(&taken, static_shared_bytes, loaded, handle());
    cuda_.set_kernel_attribute(most_dynamic_shared_bytes, chip().target.shared_memory() - taken, loaded, handle());
    Handle in_this_context = nullptr;  // fetched so that the first launch has nothing left to load
    cuda_.get_function(&in_this_context, loaded);
    return loaded;
  }

  void launch(Handle function, const Launch& launch, std::byte* arguments, const Bindings& bindings,
              Stream stream) const override {
    for (const Launch::Map& map : launch.maps) {
      check_map_address(launch, bindings[map.address]);
      encode_map(cuda_, arguments + map.at, map.spec, bindings[map.address]);
    }
    LaunchAttribute attributes[2];
    unsigned count = 0;
    if (overlaps_launches_) attributes[count++] = {LaunchAttribute::programmatic_stream_serialization, {1}};
    if (launch.cluster > 1) {
      attributes[count++] = {LaunchAttribute::cluster_dimension, {static_cast<unsigned>(launch.cluster), 1, 1}};
    }
    const LaunchConfig config{.grid = {static_cast<unsigned>(launch.blocks), 1, 1},
                              .block = {static_cast<unsigned>(launch.kernel.threads), 1, 1},
                              .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                              .stream = stream.handle,
                              .attributes = attributes,
                              .attribute_count = count};
    void* parameters[] = {arguments};
    if (const int status = cuda_.launch.attempt(&config, function, parameters, nullptr); status != 0) {
      cuda_.fail(status, "launching " + launch.kernel.name);
    }
  }

  const Cuda& cuda_ = cuda();
  bool overlaps_launches_ = false;
  mutable std::mutex mutex_;
  mutable Handle primary_context_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(int index) { return std::make_unique<CudaGpu>(index); }

int cuda_driver_version() try { return cuda().version; } catch (const DeviceError&) {
  return 0;
}

int cuda_device_count() {
  int count = 0;
  cuda().device_count(&count);
  return count;
}

}  // namespace convolt
