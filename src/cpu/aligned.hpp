// A std::vector that starts on a cache line, so that no vector load from it straddles two.
#pragma once

#include <new>
#include <vector>

#include "cpu/kernels.hpp"

namespace convolt::cpu {

template <class Value>
struct LineAllocator {
  using value_type = Value;
  static constexpr std::align_val_t alignment{cache_line};

  Value* allocate(std::size_t count) { return static_cast<Value*>(::operator new(count * sizeof(Value), alignment)); }
  void deallocate(Value* values, std::size_t /*count*/) { ::operator delete(values, alignment); }

  friend bool operator==(LineAllocator, LineAllocator) = default;
};

template <class Value>
using AlignedVector = std::vector<Value, LineAllocator<Value>>;

}  // namespace convolt::cpu
