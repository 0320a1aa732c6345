#include "tensors.h"

#include <algorithm>
#include <cstdint>

#include "maskfuse/error.h"

namespace maskfuse::python {
namespace {

constexpr std::string_view kNotPlain = "must be a plain strided tensor on the CPU or CUDA";

/// A method with no arguments. Calling it makes no string and no bound method.
class Method {
 public:
  explicit Method(const char* name) : name_(PyUnicode_InternFromString(name)) {}

  nb::object operator()(nb::handle object) const {
    nb::object result = nb::steal(PyObject_CallMethodNoArgs(object.ptr(), name_));
    if (!result) throw nb::python_error();
    return result;
  }

 private:
  PyObject* name_;
};

bool is_empty(const DLTensor& tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0;
}

enum class Memory : uint8_t {
  kHeld,
  kAbsent,  ///< Zero tensors and wrappers have a storage of the right size, at address 0.
  kFreed,   ///< The storage was resized, as FSDP does, and ends before the tensor.
};

Memory memory_of(nb::handle tensor, const DLTensor& elements) {
  static const Method untyped_storage("untyped_storage");
  static const Method nbytes("nbytes");
  static const Method storage_offset("storage_offset");
  if (is_empty(elements)) return Memory::kHeld;
  const auto first = nb::cast<uint64_t>(storage_offset(tensor));
  uint64_t last = first;
  for (int axis = 0; axis < elements.ndim; ++axis)
    last += static_cast<uint64_t>(elements.shape[axis] - 1) * elements.strides[axis];
  const uint64_t size = std::max(elements.dtype.bits / 8, 1);
  if (last >= nb::cast<uint64_t>(nbytes(untyped_storage(tensor))) / size) return Memory::kFreed;
  const uint64_t address = reinterpret_cast<uintptr_t>(elements.data) + elements.byte_offset;
  return address == first * size || address == 0 ? Memory::kAbsent : Memory::kHeld;
}

bool find_elements(const DLPackExchangeAPI& api, nb::handle tensor, StoredTensor& result) {
  if (api.dltensor_from_py_object_no_sync(tensor.ptr(), &result.elements) == 0) return true;
  const std::string cause = nb::str(nb::python_error().value()).c_str();
  result.fault = std::string(kNotPlain) + " (" + cause.substr(0, cause.find('\n')) + ")";
  return false;
}

/// Sets the result's elements and fault.
Memory describe(const DLPackExchangeAPI& api, nb::handle tensor, StoredTensor& result) {
  if (!find_elements(api, tensor, result)) return Memory::kAbsent;
  const Memory memory = memory_of(tensor, result.elements);
  result.fault.clear();
  if (memory == Memory::kFreed) {
    result.fault = "has a storage that was freed or shrunk; it must hold all of its elements";
  } else if (memory == Memory::kAbsent) {
    result.fault = std::string(kNotPlain) + " (it is a " + Py_TYPE(tensor.ptr())->tp_name +
                   " with no memory of its own)";
  }
  return memory;
}

}  // namespace

const DLPackExchangeAPI* exchange_api(nb::handle object) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  static nb::handle known_capsule;
  static const DLPackExchangeAPI* known_api = nullptr;
  // Unlike getattr, this builds no exception for a type that has no table.
  PyObject* capsule = _PyType_Lookup(Py_TYPE(object.ptr()), name.ptr());
  if (capsule == known_capsule.ptr()) return known_api;
  if (capsule == nullptr || PyCapsule_IsValid(capsule, "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  const bool suits = api->header.version.major == DLPACK_MAJOR_VERSION &&
                     api->dltensor_from_py_object_no_sync != nullptr;
  known_capsule = nb::handle(capsule).inc_ref();
  return known_api = suits ? api : nullptr;
}

StoredTensor tensor_to_read(const DLPackExchangeAPI& api, nb::handle tensor) {
  static const Method is_neg("is_neg");  // A lazy negation is a flag that DLPack leaves out.
  static const Method clone("clone");
  StoredTensor result;
  const Memory memory = describe(api, tensor, result);
  if (memory == Memory::kAbsent || (memory == Memory::kHeld && is_neg(tensor).ptr() == Py_True)) {
    result.copy = clone(tensor);
    describe(api, result.copy, result);
  }
  return result;
}

StoredTensor tensor_to_write(const DLPackExchangeAPI& api, nb::handle tensor) {
  StoredTensor result;
  // It is new, so its storage is whole if it has one at all.
  if (find_elements(api, tensor, result) && result.elements.data == nullptr)
    describe(api, tensor, result);
  return result;
}

nb::object in_memory(std::string_view call, std::string_view name, nb::handle tensor) {
  const DLPackExchangeAPI* api = exchange_api(tensor);
  StoredTensor stored;
  if (api == nullptr) {
    stored.fault = kNotPlain;
  } else {
    stored = tensor_to_read(*api, tensor);
  }
  if (!stored.fault.empty())
    throw TypeError(std::string(call) + ": " + std::string(name) + " " + stored.fault);
  return stored.copy ? stored.copy : nb::borrow(tensor);
}

bool are_plain(const nb::tuple& types, const nb::tuple& arrays, const nb::dict& options) {
  const auto is_plain = [&](nb::handle object) {
    bool is_listed = false;
    for (const nb::handle type : types) is_listed |= type.is(object.type());
    const DLPackExchangeAPI* api = is_listed ? exchange_api(object) : nullptr;
    if (api == nullptr) return false;
    DLTensor elements;
    if (api->dltensor_from_py_object_no_sync(object.ptr(), &elements) == 0)
      return elements.data != nullptr || is_empty(elements);
    PyErr_Clear();
    return false;
  };
  for (const nb::handle array : arrays) {
    if (!is_plain(array)) return false;
  }
  for (const auto& [name, value] : options) {
    if (exchange_api(value) != nullptr && !is_plain(value)) return false;
  }
  return true;
}

}  // namespace maskfuse::python
