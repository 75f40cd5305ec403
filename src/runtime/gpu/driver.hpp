// The functions in which CUDA's driver and HIP's runtime differ only by name. Neither's headers are needed to build.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "runtime/gpu/library.hpp"

namespace convolt {

using Handle = void*;  // of a stream, event, graph, context, module or function

class Driver {
 public:
  /// A function that returns a status. Calling it throws DeviceError, or OutOfMemory, unless it succeeds.
  template <class... Arguments>
  class Call {
   public:
    Call(const Driver* driver, const char* name) : driver_(driver), name_(name) {
      driver->library_.bind(attempt, name);
    }
    Call(const Driver* driver, const char* cuda, const char* hip) : Call(driver, driver->is_cuda_ ? cuda : hip) {}

    void operator()(Arguments... arguments) const {
      if (const int status = attempt(arguments...); status != 0) driver_->fail(status, name_);
    }

    int (*attempt)(Arguments...) = nullptr;

   private:
    const Driver* driver_;
    const char* name_;
  };

  Driver(Library library, bool is_cuda) : library_(std::move(library)), is_cuda_(is_cuda) { initialise(0); }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  [[noreturn]] void fail(int status, const std::string& what) const;

  static constexpr unsigned non_blocking_stream = 1;
  static constexpr int relaxed_capture = 2;

 private:
  Library library_;
  bool is_cuda_;

 public:
  Call<int, const char**> error_text{this, "cuGetErrorString", "hipDrvGetErrorString"};
  Call<unsigned> initialise{this, "cuInit", "hipInit"};
  Call<int*> device_count{this, "cuDeviceGetCount", "hipGetDeviceCount"};
  Call<int*, int> get_device{this, "cuDeviceGet", "hipDeviceGet"};
  Call<char*, int, int> device_name{this, "cuDeviceGetName", "hipDeviceGetName"};
  Call<int*, int, int> device_attribute{this, "cuDeviceGetAttribute", "hipDeviceGetAttribute"};
  Call<> synchronize_device{this, "cuCtxSynchronize", "hipDeviceSynchronize"};

  Call<void**, std::size_t> allocate{this, "cuMemAlloc_v2", "hipMalloc"};
  Call<void*> free{this, "cuMemFree_v2", "hipFree"};
  Call<void*, unsigned char, std::size_t> fill{this, "cuMemsetD8_v2", "hipMemsetD8"};

  Call<Handle*, unsigned> create_stream{this, "cuStreamCreate", "hipStreamCreateWithFlags"};
  Call<Handle> destroy_stream{this, "cuStreamDestroy_v2", "hipStreamDestroy"};
  Call<Handle> synchronize_stream{this, "cuStreamSynchronize", "hipStreamSynchronize"};

  Call<Handle*, unsigned> create_event{this, "cuEventCreate", "hipEventCreateWithFlags"};
  Call<Handle> destroy_event{this, "cuEventDestroy_v2", "hipEventDestroy"};
  Call<Handle, Handle> record_event{this, "cuEventRecord", "hipEventRecord"};
  Call<float*, Handle, Handle> milliseconds_between{this, "cuEventElapsedTime", "hipEventElapsedTime"};

  Call<Handle, int> begin_capture{this, "cuStreamBeginCapture_v2", "hipStreamBeginCapture"};
  Call<Handle, Handle*> end_capture{this, "cuStreamEndCapture", "hipStreamEndCapture"};
  Call<int*> exchange_capture_mode{this, "cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode"};
  Call<Handle> destroy_graph{this, "cuGraphDestroy", "hipGraphDestroy"};
  Call<Handle*, Handle, unsigned long long> make_replay{this, "cuGraphInstantiateWithFlags",
                                                        "hipGraphInstantiateWithFlags"};
  Call<Handle> destroy_replay{this, "cuGraphExecDestroy", "hipGraphExecDestroy"};
  Call<Handle, Handle> replay{this, "cuGraphLaunch", "hipGraphLaunch"};
};

}  // namespace convolt
