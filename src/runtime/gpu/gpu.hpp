// A GPU of either vendor: all that CUDA and HIP do alike, over the few things that each does its own way.
#pragma once

#include "runtime/backend.hpp"
#include "runtime/compiler.hpp"
#include "runtime/gpu/driver.hpp"

namespace convolt {

/// These throw DeviceError if there is no driver, or no such device.
std::unique_ptr<Backend> make_cuda_backend(int index);
std::unique_ptr<Backend> make_hip_backend(int index);
int cuda_device_count();
int hip_device_count();

/// 12040 is 12.4; 0 if there is no driver.
int cuda_driver_version();

class Gpu : public Backend {
 public:
  const Chip& chip() const final { return chip_; }

  std::shared_ptr<void> allocate(std::size_t bytes) final;
  void copy(void* destination, const void* source, std::size_t bytes) final;
  void fill(void* destination, unsigned char byte, std::size_t bytes) final;
  void synchronize(Stream stream) final;

  void prepare(std::span<const Kernel> kernels) final { kernels_.prepare(kernels); }
  std::unique_ptr<Executable> load(Program program) final;
  std::vector<double> time(const std::function<void(Stream)>& enqueue, int samples) final;

 protected:
  /// The vendor's numbers for the device's attributes.
  struct Attributes {
    int multiprocessors;
    int kilohertz;
    int memory_kilohertz;
    int memory_bus_bits;
    int cache_bytes;
  };

  Gpu(const Driver& driver, const Device& device);

  int handle() const { return handle_; }
  int attribute(int number) const;
  /// Starts from the target's typical chip, and asks the device for what varies between chips of one target.
  void measure_chip(Target target, const Attributes& attributes);

 private:
  class Current;
  class LoadedProgram;

  /// Makes this device the calling thread's. Returns what `leave` needs to undo that, or -1 if it already was.
  virtual int enter() const = 0;
  virtual void leave(int previous) const noexcept = 0;
  virtual void transfer(void* destination, const void* source, std::size_t bytes) const = 0;
  virtual Handle load_function(const Kernel& kernel, const Binary& binary) const = 0;
  /// `arguments` has its pointers filled in, but not its tensor maps.
  virtual void launch(Handle function, const Launch& launch, std::byte* arguments, const Bindings& bindings,
                      Stream stream) const = 0;

  const Driver& driver_;
  Device device_;
  int handle_ = 0;
  Chip chip_;
  LoadedKernels kernels_;
};

}  // namespace convolt
