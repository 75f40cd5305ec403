// Must not compile with GROUP_CHANNELS=4, and the compiler must name the rule. With 1 it must.
#include "convolt/builder.hpp"

constexpr convolt::Signature signature{.dtype = convolt::DataType::bf16,
                                       .target = convolt::sm_90,
                                       .group_inputs = GROUP_CHANNELS,
                                       .group_outputs = GROUP_CHANNELS,
                                       .filter = {1, 3, 3}};

template struct convolt::Builder<signature, convolt::DepthwiseAlgorithm{}>;
