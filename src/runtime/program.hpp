// What a family hands to a device: kernels to launch or functions to call, in order, with no addresses yet.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "convolt/vocabulary.hpp"

namespace convolt {

/// A kernel is a type with `Arguments` and `static void run(const Arguments&)`. The runtime writes its entry point,
/// which waits for the kernel before it unless the type has a member `waits_for_previous_kernel`.
struct Kernel {
  std::string name;    // begins with "convolt"
  std::string header;  // embedded source, by its path under src/
  std::string type;    // such as "PatchForward<...>", in namespace convolt::tile
  int threads = 0;
  int resident_blocks = 1;  // blocks that must fit one multiprocessor: this caps the registers
  std::string prelude;      // generated source, placed in namespace convolt::tile after the header

  friend bool operator==(const Kernel&, const Kernel&) = default;
};

std::string constant_source(std::string_view type, std::span<const std::int32_t> words);

/// Source for a struct of ints and enums as a template argument, so that host and kernel derive from one value.
template <class Shape>
  requires std::has_unique_object_representations_v<Shape>
std::string constant_source(std::string_view type, const Shape& shape) {
  const auto words = std::bit_cast<std::array<std::int32_t, sizeof(Shape) / sizeof(std::int32_t)>>(shape);
  return constant_source(type, std::span<const std::int32_t>(words));
}

/// A place in one of the buffers that `run` is given.
struct Address {
  static constexpr int workspace = -1;

  int operand = 0;          // index into operands(problem), or `workspace`
  std::int64_t offset = 0;  // bytes
};

/// A tensor as the copy engine (TMA) sees it. Axis 0 is the contiguous one.
struct TensorMapSpec {
  DataType dtype = DataType::f32;  // tf32 rounds on the way in
  int rank = 0;
  std::array<std::int64_t, 5> sizes{};
  std::array<std::int64_t, 5> strides{};  // bytes; strides[0] is unused
  std::array<int, 5> box{};               // im2col: box[0] is channels and box[1] pixels
  std::array<int, 5> steps{1, 1, 1, 1, 1};
  int swizzle = 0;  // bytes: 0, 32, 64 or 128
  bool im2col = false;
  std::array<int, 3> lower_corner{};  // im2col, fastest spatial axis first
  std::array<int, 3> upper_corner{};
};

constexpr std::size_t max_argument_bytes = 4096;

struct Launch {
  struct Pointer {
    std::size_t at;  // offset in `arguments`
    Address address;
  };
  struct Map {
    std::size_t at;
    Address address;
    TensorMapSpec spec;
  };

  Kernel kernel;
  std::int64_t blocks = 0;  // a one-dimensional grid, under 2^31
  int shared_bytes = 0;
  int cluster = 1;                   // blocks in each cluster
  std::vector<std::byte> arguments;  // the kernel's Arguments, whose pointers and maps are filled in by each run
  std::vector<Pointer> pointers;
  std::vector<Map> maps;
};

/// Throws if a launch, or one of its tensor maps, is beyond what the target can do.
void check_launch(const Launch& launch, Target target);
/// Throws unless the copy engine can take a tensor at this address.
void check_map_address(const Launch& launch, const void* address);

/// A kernel's arguments while they are being put together.
template <class Arguments>
class ArgumentPack {
 public:
  Arguments* operator->() { return &values_; }

  template <class T>
  void bind(T*& field, Address address) {
    pointers_.push_back({offset_of(&field), address});
  }
  void bind(auto& tensor_map, Address address, const TensorMapSpec& spec) {
    maps_.push_back({offset_of(&tensor_map), address, spec});
  }

  Launch launch(Kernel kernel, std::int64_t blocks, int shared_bytes) const {
    const auto bytes = std::as_bytes(std::span(&values_, 1));
    return {.kernel = std::move(kernel),
            .blocks = blocks,
            .shared_bytes = shared_bytes,
            .arguments = {bytes.begin(), bytes.end()},
            .pointers = pointers_,
            .maps = maps_};
  }

 private:
  std::size_t offset_of(const void* field) const {
    return static_cast<const std::byte*>(field) - reinterpret_cast<const std::byte*>(&values_);
  }

  Arguments values_{};
  std::vector<Launch::Pointer> pointers_;
  std::vector<Launch::Map> maps_;
};

/// The addresses of one run.
struct Bindings {
  std::span<const void* const> operands;
  void* workspace = nullptr;

  void* operator[](Address address) const {
    const void* base = address.operand == Address::workspace ? workspace : operands[address.operand];
    return static_cast<std::byte*>(const_cast<void*>(base)) + address.offset;
  }
};

/// The CPU's counterpart of a launch.
using HostCall = std::function<void(const Bindings&)>;

struct Program {
  std::vector<std::variant<Launch, HostCall>> steps;
};

/// Makes a program take `operands[i]` wherever it took operand `i`, so that it can be part of a larger one.
void renumber_operands(Program& program, const std::vector<int>& operands);

/// The kernels that a program launches, in order.
std::vector<Kernel> kernels_of(const Program& program);

}  // namespace convolt
