#include "maskfuse/pack.h"

#include <nanobind/stl/optional.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"

namespace maskfuse::python {
namespace {

/// A NumPy array with its own copy of the numbers.
nb::object copied(std::vector<int64_t>& numbers) {
  return nb::ndarray<nb::numpy, int64_t>(numbers.data(), {numbers.size()}).cast();
}

nb::tuple packing_of(const Input& keep, const std::optional<Input>& tokens) {
  Packing packing;
  {
    const WithoutGil released;
    packing = pack(view_of("pack", "keep", keep), view_of("pack", "tokens", tokens));
  }
  return nb::make_tuple(copied(packing.places), copied(packing.sources), copied(packing.positions));
}

}  // namespace

void bind_pack(nb::module_& module) {
  module.def("pack", &packing_of, nb::arg("keep"), nb::arg("tokens").none());
  module.def("packed", [](const Mask& padded, const Input& places) {
    return packed(padded, view_of("packed", "places", places));
  });
}

}  // namespace maskfuse::python
