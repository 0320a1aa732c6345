// Python arrays as views, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string_view>

#include "maskfuse/view.h"

namespace maskfuse::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro>;
using Output = nb::ndarray<>;

/// `call` and `name` are for error messages.
ConstView view_of(std::string_view call, std::string_view name, const Input& array);
View view_of(std::string_view call, std::string_view name, const Output& array);

template <class Array>
auto view_of(std::string_view call, std::string_view name, const std::optional<Array>& array) {
  return array ? std::optional(view_of(call, name, *array)) : std::nullopt;
}

}  // namespace maskfuse::python
