// What every kind of device does.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "convolt/device.hpp"
#include "runtime/chip.hpp"
#include "runtime/program.hpp"

namespace convolt {

/// A program whose kernels are compiled and loaded. Thread-safe.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(const Bindings& bindings, Stream stream) const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const Chip& chip() const = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Either side may be on the host or on this device. Waits for earlier work, and for the copy.
  virtual void copy(void* destination, const void* source, std::size_t bytes) = 0;
  virtual void fill(void* destination, unsigned char byte, std::size_t bytes) = 0;
  virtual void synchronize(Stream stream) = 0;

  /// Compiles whatever of these the kernel cache lacks, in parallel.
  virtual void prepare(std::span<const Kernel> kernels) = 0;
  virtual std::unique_ptr<Executable> load(Program program) = 0;

  /// Microseconds that the work which `enqueue` puts on a stream takes, `samples` times over. A GPU replays it as a
  /// graph, so the host's cost is left out.
  virtual std::vector<double> time(const std::function<void(Stream)>& enqueue, int samples) = 0;
};

/// Opens the device on first use, and keeps it for the life of the process.
Backend& backend(const Device& device);

std::unique_ptr<Backend> make_cpu_backend();

}  // namespace convolt
