// The words that host and device code share. This file includes nothing, because kernels include it.
#pragma once

namespace convolt {

/// tf32 is stored as f32 and lets products keep only 10 bits of mantissa. Every type accumulates in f32.
enum class DataType { f32, tf32, f16, bf16 };

constexpr int size_of(DataType type) { return type == DataType::f16 || type == DataType::bf16 ? 2 : 4; }

/// The type as it lies in memory.
constexpr DataType storage_of(DataType type) { return type == DataType::tf32 ? DataType::f32 : type; }

enum class Activation { identity, relu, leaky_relu, clamp, sigmoid, tanh, silu, gelu, hard_swish };

/// How a D operand joins the result.
enum class Combine { add, multiply };

constexpr int max_terms = 16;  // D operands of one problem; their addresses travel as kernel arguments

enum class Vendor { cpu, nvidia, amd };

/// An instruction set, and what kernels may assume of it.
struct Target {
  Vendor vendor = Vendor::cpu;
  int version = 0;  // NVIDIA: 80 is sm_80. AMD: 0x942 is gfx942

  constexpr bool is_gpu() const { return vendor != Vendor::cpu; }
  constexpr bool is_cdna() const { return vendor == Vendor::amd && version < 0x1000; }
  constexpr int wave_size() const { return is_cdna() ? 64 : 32; }
  constexpr bool has_tma() const { return vendor == Vendor::nvidia && version >= 90; }
  constexpr bool has_wgmma() const { return vendor == Vendor::nvidia && version == 90; }

  /// Bytes of shared memory that one block may have.
  constexpr int shared_memory() const {
    if (vendor != Vendor::nvidia) return 64 * 1024;
    if (version >= 90 && version < 120) return 227 * 1024;
    return version == 80 || version == 87 ? 163 * 1024 : 99 * 1024;
  }

  friend constexpr bool operator==(const Target&, const Target&) = default;
};

inline constexpr Target sm_80{Vendor::nvidia, 80};
inline constexpr Target sm_90{Vendor::nvidia, 90};
inline constexpr Target sm_120{Vendor::nvidia, 120};
inline constexpr Target gfx90a{Vendor::amd, 0x90a};
inline constexpr Target gfx942{Vendor::amd, 0x942};
inline constexpr Target gfx1100{Vendor::amd, 0x1100};
inline constexpr Target gfx1201{Vendor::amd, 0x1201};

/// The smallest product that a wave's multiply-accumulate atom computes: (m x k) by (k x n).
struct AtomShape {
  int m, n, k;
};

/// False where `type` is multiplied on the vector units.
constexpr bool has_matrix_cores(Target target, DataType type) {
  return size_of(type) == 2 || target.is_cdna() || (target.vendor == Vendor::nvidia && type == DataType::tf32);
}

constexpr AtomShape atom_shape(Target target, DataType type) {
  return {.m = 16, .n = target.vendor == Vendor::amd ? 16 : 8, .k = 32 / size_of(type)};
}

}  // namespace convolt
