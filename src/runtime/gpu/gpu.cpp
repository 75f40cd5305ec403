// Memory, programs and timing on a GPU of either vendor.
#include "runtime/gpu/gpu.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "convolt/error.hpp"
#include "runtime/pack.hpp"

namespace convolt {
namespace {

constexpr int out_of_memory = 2;  // the same status in both

/// Runs a function when it goes out of scope.
template <class Undo>
class Finally {
 public:
  explicit Finally(Undo undo) : undo_(std::move(undo)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { undo_(); }

 private:
  Undo undo_;
};

using Owned = std::unique_ptr<void, int (*)(Handle)>;

template <class... Arguments>
Owned create(const Driver::Call<Handle*, Arguments...>& make, const Driver::Call<Handle>& destroy,
             std::type_identity_t<Arguments>... arguments) {
  Handle handle = nullptr;
  make(&handle, arguments...);
  return {handle, destroy.attempt};
}

Owned capture(const Driver& driver, Handle stream, const std::function<void(Stream)>& enqueue, int repeats) {
  Handle captured = nullptr;
  driver.begin_capture(stream, Driver::relaxed_capture);
  try {
    for (int repeat = 0; repeat < repeats; ++repeat) enqueue({stream});
  } catch (...) {
    if (driver.end_capture.attempt(stream, &captured) == 0) driver.destroy_graph.attempt(captured);
    throw;
  }
  driver.end_capture(stream, &captured);
  const Owned graph(captured, driver.destroy_graph.attempt);
  return create(driver.make_replay, driver.destroy_replay, graph.get(), 0);
}

/// Microseconds that each of `samples` runs of `work` takes. They are queued back to back, with no wait between.
std::vector<double> time_on(const Driver& driver, Handle stream, int samples, const std::function<void()>& work) {
  std::vector<Owned> events;
  for (int index = 0; index <= samples; ++index) events.push_back(create(driver.create_event, driver.destroy_event, 0));
  for (const Owned& event : events) {
    work();  // the first warms up, and keeps the device busy while the next is queued
    driver.record_event(event.get(), stream);
  }
  driver.synchronize_stream(stream);
  std::vector<double> times;
  for (int sample = 0; sample < samples; ++sample) {
    float milliseconds = 0;
    driver.milliseconds_between(&milliseconds, events[sample].get(), events[sample + 1].get());
    times.push_back(1e3 * milliseconds);
  }
  return times;
}

}  // namespace

void Driver::fail(int status, const std::string& what) const {
  const char* text = nullptr;
  error_text.attempt(status, &text);
  const std::string message = fmt::format("{} failed: {} (error {})", what, text != nullptr ? text : "unknown", status);
  if (status == out_of_memory) throw OutOfMemory(message);
  throw DeviceError(message);
}

/// Makes the device current for a scope, and leaves the thread as it was found.
class Gpu::Current {
 public:
  explicit Current(const Gpu& gpu) : gpu_(gpu), previous_(gpu.enter()) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    if (previous_ >= 0) gpu_.leave(previous_);
  }

 private:
  const Gpu& gpu_;
  int previous_;
};

class Gpu::LoadedProgram final : public Executable {
 public:
  LoadedProgram(const Gpu& gpu, LoadedLaunches launches) : gpu_(gpu), launches_(std::move(launches)) {}

  void run(const Bindings& bindings, Stream stream) const override {
    const Current current(gpu_);
    alignas(128) std::byte arguments[max_argument_bytes];
    for (const auto& [launch, function] : launches_) {
      write_arguments(launch, bindings, arguments);
      gpu_.launch(function, launch, arguments, bindings, stream);
    }
  }

 private:
  const Gpu& gpu_;
  LoadedLaunches launches_;
};

Gpu::Gpu(const Driver& driver, const Device& device)
    : driver_(driver),
      device_(device),
      kernels_([this] { return make_gpu_compiler(chip_.target); }, [this] { return pack_for(chip_.target); }) {
  int count = 0;
  driver.device_count(&count);
  if (device.index < 0 || device.index >= count) {
    throw DeviceError(fmt::format("this machine has {} of that kind", count));
  }
  driver.get_device(&handle_, device.index);
}

int Gpu::attribute(int number) const {
  int value = 0;
  driver_.device_attribute(&value, number, handle_);
  return value;
}

void Gpu::measure_chip(Target target, const Attributes& attributes) {
  chip_ = typical_chip(target);
  char name[256]{};
  driver_.device_name(name, sizeof name - 1, handle_);
  chip_.name = name;
  chip_.multiprocessors = attribute(attributes.multiprocessors);
  if (const int kilohertz = attribute(attributes.kilohertz)) chip_.clocks_per_microsecond = kilohertz / 1e3;
  // HIP leaves out the last cache, and its memory clock does not tell how many transfers a tick makes.
  if (target.vendor == Vendor::amd) return;
  chip_.cache_bytes = attribute(attributes.cache_bytes);
  const double peak = 2 * (attribute(attributes.memory_kilohertz) / 1e3) * attribute(attributes.memory_bus_bits) / 8;
  if (peak > 0) chip_.bytes_per_microsecond = 0.89 * peak;
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) {
  const Current current(*this);
  void* memory = nullptr;
  if (const int status = driver_.allocate.attempt(&memory, bytes); status != 0) {
    driver_.fail(status, fmt::format("allocating {} bytes on {}", bytes, to_string(device_)));
  }
  return {
      memory, [this](void* freed) {
        try {
          const Current freeing(*this);
          driver_.free(freed);
        } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): at exit, the driver goes before static buffers
        }
      }};
}

void Gpu::copy(void* destination, const void* source, std::size_t bytes) {
  const Current current(*this);
  driver_.synchronize_device();
  transfer(destination, source, bytes);
  driver_.synchronize_device();
}

void Gpu::fill(void* destination, unsigned char byte, std::size_t bytes) {
  const Current current(*this);
  driver_.synchronize_device();
  driver_.fill(destination, byte, bytes);
  driver_.synchronize_device();
}

void Gpu::synchronize(Stream stream) {
  const Current current(*this);
  driver_.synchronize_stream(stream.handle);
}

std::unique_ptr<Executable> Gpu::load(Program program) {
  const auto load_one = [&](const Kernel& kernel, const Binary& binary) {
    // Loading may allocate, which would void a stream capture in progress unless this thread is exempted.
    int mode = Driver::relaxed_capture;
    const Current current(*this);
    driver_.exchange_capture_mode(&mode);
    const Finally restore([&] { driver_.exchange_capture_mode.attempt(&mode); });
    return load_function(kernel, binary);
  };
  return std::make_unique<LoadedProgram>(*this, kernels_.load(std::move(program), chip_.target, load_one));
}

std::vector<double> Gpu::time(const std::function<void(Stream)>& enqueue, int samples) {
  const Current current(*this);
  driver_.synchronize_device();
  const Owned owned_stream = create(driver_.create_stream, driver_.destroy_stream, Driver::non_blocking_stream);
  Handle stream = owned_stream.get();

  // A replay costs a few microseconds of its own, so short work is repeated within the graph.
  constexpr double shortest_replay = 400;
  const double rough = time_on(driver_, stream, 1, [&] { enqueue({stream}); }).front();
  const int repeats = static_cast<int>(std::clamp(shortest_replay / rough, 1.0, 64.0));
  const Owned replay = capture(driver_, stream, enqueue, repeats);
  std::vector<double> times = time_on(driver_, stream, samples, [&] { driver_.replay(replay.get(), stream); });
  for (double& microseconds : times) microseconds /= repeats;
  return times;
}

}  // namespace convolt
