// Python arrays as views, without copying.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string>
#include <string_view>

#include "maskfuse/view.h"

namespace maskfuse::python {

namespace nb = nanobind;

/// A NumPy array or a tensor. It is valid for the length of one call, and needs no GIL.
struct Array {
  View view;
  std::string fault;  ///< Why there is no view. The call reports it, since it knows the names.
  nb::ndarray<nb::ro> owner;
  nb::object copy;  ///< Set where the elements could not be read in place.
};

struct Input : Array {
  Input() = default;
  explicit Input(nb::handle object);
};

/// An array that the package has allocated for a result.
struct Output : Array {
  Output() = default;
  explicit Output(nb::handle object);
};

/// `call` and `name` are for error messages.
ConstView view_of(std::string_view call, std::string_view name, const Input& array);
View view_of(std::string_view call, std::string_view name, const Output& array);

template <class Kind>
auto view_of(std::string_view call, std::string_view name, const std::optional<Kind>& array) {
  return array ? std::optional(view_of(call, name, *array)) : std::nullopt;
}

}  // namespace maskfuse::python

template <class Kind>
struct nanobind::detail::type_caster<
    Kind, std::enable_if_t<std::is_base_of_v<maskfuse::python::Array, Kind>, int>> {
  NB_TYPE_CASTER(Kind, const_name("object"))

  bool from_python(handle object, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    try {
      value = Kind(object);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }
};
