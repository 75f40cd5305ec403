// What the library throws. A message names the argument, its value and the rule that it breaks.
#pragma once

#include <stdexcept>

namespace convolt {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The caller asked for something that has no meaning. No output was touched.
struct InvalidArgument : Error {
  using Error::Error;
};

/// A device, its driver or its compiler is missing or has failed.
struct DeviceError : Error {
  using Error::Error;
};

struct OutOfMemory : DeviceError {
  using DeviceError::DeviceError;
};

}  // namespace convolt
