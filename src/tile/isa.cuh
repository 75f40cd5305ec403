// The instructions of the target being compiled for. The simulator supplies models under the same names.
#pragma once

#include "tile/base.cuh"

namespace convolt::tile {

// The compiler's command line defines these.
inline constexpr Target target{Vendor::CONVOLT_VENDOR, CONVOLT_VERSION};
inline constexpr int wave_size = target.wave_size();

}  // namespace convolt::tile

#if defined(CONVOLT_SIMULATOR)
#include "runtime/simulator/isa.cuh"
#elif defined(__HIPCC_RTC__)
#include "tile/isa/amdgcn.cuh"
#include "tile/isa/nvidia_names.cuh"
#else
#include "tile/isa/ptx.cuh"
#include "tile/isa/tma.cuh"
#endif
