// A stand-in for ROCm's libamdhip64. It records launches and runs nothing, and refuses what the real one would.
#include "stand_in.hpp"

#include <elf.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

stand_in::State& stand_in::state() {
  static State shared;
  return shared;
}

namespace {

using stand_in::state;

enum Status {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_device = 101,
  invalid_image = 200,
  not_found = 500
};

constexpr const char* architectures[] = {"gfx942:sramecc+:xnack-", "gfx1100", "gfx906:sramecc-:xnack-"};
constexpr unsigned machines[] = {0x4c, 0x41, 0x2f};  // as a code object's flags name them

using Graph = std::vector<stand_in::Launch>;
struct Stream {
  Graph* capture = nullptr;
};
struct Module {
  int device;
  std::string image;
};
struct Function {
  int device;
  std::string name;
};

thread_local int current = 0;

template <class T>
int create(T** handle, T value = {}) {
  ++state().live_handles;
  *handle = new T(std::move(value));
  return success;
}

template <class T>
int destroy(T* handle) {
  --state().live_handles;
  delete handle;
  return success;
}

template <class T>
int answer(T* result, T value) {
  *result = value;
  return success;
}

void execute(const stand_in::Launch& launch) {
  state().launches.push_back(launch);
  state().milliseconds += 0.01;
}

}  // namespace

extern "C" {

int hipInit(unsigned flags) { return flags == 0 ? success : invalid_value; }
int hipDrvGetErrorString(int, const char** text) { return answer<const char*>(text, "refused by the stand-in"); }
int hipGetDeviceCount(int* count) { return answer(count, 3); }
int hipDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int hipGetDevice(int* device) { return answer(device, current); }
int hipSetDevice(int device) { return device < 3 ? answer(&current, device) : invalid_device; }
int hipDeviceSynchronize() { return success; }

int hipDeviceGetName(char* name, int length, int device) {
  std::snprintf(name, length, "stand-in %d", device);
  return success;
}

int hipDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  if (attribute == 63) return answer(value, 228);     // multiprocessors
  if (attribute == 5) return answer(value, 1900000);  // kilohertz
  return invalid_value;
}

int hipGetDevicePropertiesR0600(char* properties, int device) {
  std::memset(properties, 0, 1472);
  std::strcpy(properties + 1160, architectures[device]);
  return success;
}

int hipMalloc(void** memory, std::size_t bytes) {
  if (bytes > 1 << 30) return out_of_memory;
  ++state().live_handles;
  return posix_memalign(memory, 256, bytes);
}
int hipFree(void* memory) {
  --state().live_handles;
  std::free(memory);
  return success;
}
int hipMemcpy(void* destination, const void* source, std::size_t bytes, int kind) {
  std::memcpy(destination, source, bytes);
  return kind == 4 ? success : invalid_value;
}
int hipMemsetD8(void* destination, unsigned char byte, std::size_t bytes) {
  std::memset(destination, byte, bytes);
  return success;
}

int hipStreamCreateWithFlags(Stream** stream, unsigned) { return create(stream); }
int hipStreamDestroy(Stream* stream) { return destroy(stream); }
int hipStreamSynchronize(Stream* stream) {
  return stream != nullptr && stream->capture != nullptr ? invalid_value : success;
}

int hipEventCreateWithFlags(double** event, unsigned) { return create(event); }
int hipEventDestroy(double* event) { return destroy(event); }
int hipEventRecord(double* event, Stream*) { return answer(event, state().milliseconds); }
int hipEventElapsedTime(float* time, double* start, double* stop) { return answer<float>(time, *stop - *start); }

int hipThreadExchangeStreamCaptureMode(int* mode) {
  thread_local int own = 0;
  std::swap(own, *mode);
  return success;
}
int hipStreamBeginCapture(Stream* stream, int) { return create(&stream->capture); }
int hipStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->capture;
  return answer<Graph*>(&stream->capture, nullptr);
}
int hipGraphDestroy(Graph* graph) { return destroy(graph); }
int hipGraphInstantiateWithFlags(Graph** replay, Graph* graph, unsigned long long) { return create(replay, *graph); }
int hipGraphExecDestroy(Graph* replay) { return destroy(replay); }
int hipGraphLaunch(Graph* replay, Stream*) {
  for (const stand_in::Launch& launch : *replay) execute(launch);
  return success;
}

int hipModuleLoadData(Module** module, const char* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (header.e_machine != EM_AMDGPU || (header.e_flags & 0xff) != machines[current]) return invalid_image;
  ++state().modules;
  return answer(module, new Module{current, {image, header.e_shoff}});
}

int hipModuleGetFunction(Function** function, Module* module, const char* name) {
  if (!module->image.contains(std::string(name) + ".kd")) return not_found;
  return answer(function, new Function{module->device, name});
}

int hipModuleLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream, void** parameters,
                          void** extra) {
  if (function->device != current) return invalid_device;
  if (extra != nullptr || shared_bytes > 65536) return invalid_value;
  const auto* words = static_cast<const void* const*>(parameters[0]);
  const stand_in::Launch launch{function->name,
                                current,
                                grid_x * grid_y * grid_z,
                                block_x * block_y * block_z,
                                shared_bytes,
                                stream,
                                std::vector<const void*>(words, words + 34)};
  if (stream != nullptr && stream->capture != nullptr) {
    stream->capture->push_back(launch);
  } else {
    execute(launch);
  }
  return success;
}

}  // extern "C"
