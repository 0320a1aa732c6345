// Finding a PyTorch tensor's elements. Its shape and strides alone do not say that they exist.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace maskfuse::python {

namespace nb = nanobind;

/// The functions that the object's type offers, if it is a tensor. They describe it several times
/// faster than a capsule does, since they allocate nothing.
const DLPackExchangeAPI* exchange_api(nb::handle object);

struct StoredTensor {
  DLTensor elements = {nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};
  nb::object copy;    ///< Holds the elements, where the tensor only stood for them.
  std::string fault;  ///< Why there are none.
};

StoredTensor tensor_to_read(const DLPackExchangeAPI& api, nb::handle tensor);
StoredTensor tensor_to_write(const DLPackExchangeAPI& api, nb::handle tensor);

/// The tensor, or a copy, with its elements in memory. `call` and `name` are for error messages.
nb::object in_memory(std::string_view call, std::string_view name, nb::handle tensor);

/// Whether all `arrays`, and the tensors among the values of `options`, are strided tensors of one
/// of the `types` that wrap no other tensor.
bool are_plain(const nb::tuple& types, const nb::tuple& arrays, const nb::dict& options);

}  // namespace maskfuse::python
