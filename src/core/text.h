// Text for error messages and `repr`.
#pragma once

#include <cstdint>
#include <span>
#include <sstream>
#include <string>

#include "maskfuse/error.h"
#include "maskfuse/view.h"

namespace maskfuse {

std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <class Exception = Error, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Exception(concat(parts...));
}

/// "[1, 2, 3]", with the middle of a long list left out.
std::string list_text(std::span<const int64_t> values);

std::string shape_text(const ConstView& array);

}  // namespace maskfuse
