#pragma once

#include <stdexcept>

namespace maskfuse {

/// Bad input. The message names the call, the argument, what came and what would do.
class Error : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// An array whose element type or device does not suit the call.
class TypeError : public Error {
 public:
  using Error::Error;
};

}  // namespace maskfuse
