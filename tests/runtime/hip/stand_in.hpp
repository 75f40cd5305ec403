// What the stand-in for ROCm's libamdhip64 lets a test see. It has three devices: gfx942, gfx1100 and gfx906.
#pragma once

#include <string>
#include <vector>

namespace stand_in {

struct Launch {
  std::string kernel;
  int device;
  unsigned blocks, threads, shared_bytes;
  void* stream;
  std::vector<const void*> argument_words;  // the first 34
};

struct State {
  std::vector<Launch> launches;
  int modules = 0;
  int live_handles = 0;     // allocations, streams, events and graphs
  double milliseconds = 0;  // every launch takes 0.01
};

State& state();

}  // namespace stand_in

extern "C" int hipGetDevice(int* device);
