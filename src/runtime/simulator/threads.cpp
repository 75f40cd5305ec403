// Models of what every target has: indices, barriers, votes, shuffles and conversions.
#include <algorithm>

#include "runtime/simulator/machine.hpp"
#include "tile/isa/bf16.cuh"

namespace convolt::sim {
namespace {

bool any(Scope scope, const char* instruction, bool vote) {
  const std::span<Thread> threads = gather(scope, instruction, &vote);
  const auto ballot = [](Thread& thread) -> bool& { return *static_cast<bool*>(thread.operands); };
  if (std::ranges::any_of(threads, [&](Thread& thread) { return !thread.exited && ballot(thread); })) {
    for (Thread& thread : threads) {
      if (!thread.exited) ballot(thread) = true;
    }
  }
  return vote;
}

}  // namespace

u16 narrow(DataType type, float value) {
  return type == DataType::f16 ? std::bit_cast<u16>(static_cast<_Float16>(value)) : tile::round_to_bf16(value);
}

}  // namespace convolt::sim

namespace convolt::tile {

using sim::Scope;

int thread_index() { return sim::this_thread().index; }
int block_index() { return sim::this_block().index; }
int block_count() { return static_cast<int>(sim::running.grid->launch.blocks); }

void sync_block() { gather(Scope::block, "sync_block", nullptr); }
void sync_wave() { gather(Scope::wave, "sync_wave", nullptr); }
bool block_any(bool vote) { return sim::any(Scope::block, "block_any", vote); }
bool wave_any(bool vote) { return sim::any(Scope::wave, "wave_any", vote); }

float shuffle_xor(float value, int mask) {
  struct Operands {
    float value;
    int mask;
    float result;
  } mine{value, mask, 0};
  collective(Scope::wave, "shuffle_xor", mine, [](auto lane) {
    for (int l = 0; l < sim::this_target().wave_size(); ++l) lane(l).result = lane(l ^ lane(l).mask).value;
  });
  return mine.result;
}

int wave_uniform(int value) {
  for (const sim::Thread& thread : gather(Scope::wave, "wave_uniform", &value)) {
    if (!thread.exited && *static_cast<int*>(thread.operands) != value) sim::fault("wave_uniform's lanes disagree");
  }
  return value;
}

float widen_f16(u16 bits) {
  // With its fields moved to f32's places, an f16 is off by the difference of the two exponent biases.
  const u32 magnitude = u32{bits & 0x7fffU} << 13;
  const bool special = magnitude >= 0x7c00U << 13;
  const float value = special ? bit_cast<float>(magnitude | 0x7f800000U) : bit_cast<float>(magnitude) * 0x1p112F;
  return bit_cast<float>(bit_cast<u32>(value) | u32{bits & 0x8000U} << 16);
}

}  // namespace convolt::tile
