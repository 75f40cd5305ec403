// Kernels of a few lines, written in the tests that run them.
#pragma once

#include <string>
#include <vector>

#include "convolt/error.hpp"
#include "runtime/backend.hpp"
#include "runtime/compiler.hpp"
#include "tile/base.cuh"

namespace convolt {

struct SmallKernel {
  /// The body of `run`. It sees `in`, `out` (floats), `in_map`, `out_map`, `t` (the thread) and `shared` (floats).
  std::string body;
  int threads = 32;
  int blocks = 1;
  int shared_bytes = 4096;
  TensorMapSpec in_map;  // bound if its rank is set
  TensorMapSpec out_map;

  Kernel kernel() const {
    const std::string prelude = R"(struct Small {
      struct Arguments { TensorMap in_map, out_map; const float* in; float* out; };
      static CONVOLT_INLINE void run(const Arguments& arguments) {
        const auto& [in_map, out_map, in, out] = arguments;
        const int t = thread_index();
        float* shared = reinterpret_cast<float*>(shared_memory());)";
    return {.name = "convolt_small",
            .header = "tile/atom.cuh",
            .type = "Small",
            .threads = threads,
            .prelude = prelude + body + "}};"};
  }

  Program program() const {
    struct Arguments {
      tile::TensorMap in_map, out_map;
      const float* in;
      float* out;
    };
    ArgumentPack<Arguments> arguments;
    arguments.bind(arguments->in, {.operand = 0});
    arguments.bind(arguments->out, {.operand = 1});
    if (in_map.rank > 0) arguments.bind(arguments->in_map, {.operand = 0}, in_map);
    if (out_map.rank > 0) arguments.bind(arguments->out_map, {.operand = 1}, out_map);
    return {{arguments.launch(kernel(), blocks, shared_bytes)}};
  }

  /// Returns `out`, which begins as zeros.
  std::vector<float> run(const Device& device, const std::vector<float>& in, std::size_t out_count) const {
    std::vector<float> out(out_count);
    Buffer input(device, in.size() * sizeof(float));
    Buffer output(device, out.size() * sizeof(float));
    input.upload(in.data(), input.size());
    output.fill(0);
    const void* addresses[] = {input.data(), output.data()};
    backend(device).load(program())->run({.operands = addresses}, {});
    output.download(out.data(), output.size());
    return out;
  }
};

/// Why a test that compiles for this target has to be skipped; empty if it need not be.
inline std::string missing_compiler(Target target) {
  try {
    make_gpu_compiler(target);
    return "";
  } catch (const DeviceError& error) {
    return error.what();
  }
}

/// 0, 1, 2 and so on.
inline std::vector<float> counting(int count) {
  std::vector<float> values(count);
  for (int index = 0; index < count; ++index) values[index] = static_cast<float>(index);
  return values;
}

}  // namespace convolt
