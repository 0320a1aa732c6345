#include "arrays.h"

#include <cstdint>

namespace maskfuse::python {
namespace {

std::optional<DType> known_dtype(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return dtype.code == static_cast<uint8_t>(code) && dtype.bits == bits;
  };
  if (is(Code::Float, 32)) return DType::kFloat32;
  if (is(Code::Bfloat, 16)) return DType::kBFloat16;
  if (is(Code::Float, 16)) return DType::kFloat16;
  if (is(Code::Float, 64)) return DType::kFloat64;
  if (is(Code::Bool, 8)) return DType::kBool;
  if (is(Code::Int, 32)) return DType::kInt32;
  if (is(Code::Int, 64)) return DType::kInt64;
  return std::nullopt;
}

/// The function table that DLPack 1.3 lets an array type offer. It describes a tensor several times
/// faster than a capsule does, since it allocates nothing.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeApi* previous;
  std::array<void*, 3> other_functions;
  int (*describe)(void* object, nb::dlpack::dltensor* description);
};

const ExchangeApi* exchange_api(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  // Unlike getattr, this builds no exception for a type that has no table.
  PyObject* capsule = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(type.ptr()), name.ptr());
  if (capsule == nullptr || PyCapsule_IsValid(capsule, "dlpack_exchange_api") == 0) return nullptr;
  const auto* api = static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  return api->major_version == 1 && api->describe != nullptr ? api : nullptr;
}

void take(const nb::dlpack::dltensor& tensor, Array& array) {
  View& view = array.view;
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.rank = tensor.ndim;
  for (int axis = 0; axis < std::min(view.rank, kMaxRank); ++axis) {
    view.shape[axis] = tensor.shape[axis];
    view.strides[axis] = tensor.strides[axis];
  }
  if (const std::optional<DType> dtype = known_dtype(tensor.dtype)) {
    view.dtype = *dtype;
  } else {
    array.fault = "has an unsupported " + std::to_string(tensor.dtype.bits) +
                  "-bit dtype; float32, float16, bfloat16 or float64 would do";
  }
  if (tensor.device.device_type == nb::device::cuda::value) {
    view.device.cuda = tensor.device.device_id;
  } else if (tensor.device.device_type != nb::device::cpu::value &&
             tensor.device.device_type != nb::device::cuda_host::value) {
    array.fault = "is on an unsupported device; it must be on the CPU or CUDA";
  }
}

void take_tensor(const ExchangeApi& api, nb::handle object, Array& array) {
  nb::dlpack::dltensor tensor;
  if (api.describe(object.ptr(), &tensor) == 0) return take(tensor, array);
  const std::string cause = nb::str(nb::python_error().value()).c_str();
  array.fault = "must be a plain strided tensor on the CPU or CUDA (" +
                cause.substr(0, cause.find('\n')) + ")";
}

/// False if the elements cannot be read where they are.
bool take_ndarray(nb::handle object, Array& array) {
  const auto& owner = array.owner;
  if (!nb::try_cast(object, array.owner, false)) return false;
  if (reinterpret_cast<uintptr_t>(owner.data()) % std::max<size_t>(owner.itemsize(), 1) != 0) {
    return false;
  }
  take({.data = const_cast<void*>(owner.data()),
        .device = {owner.device_type(), owner.device_id()},
        .ndim = static_cast<int32_t>(owner.ndim()),
        .dtype = owner.dtype(),
        .shape = const_cast<int64_t*>(owner.shape_ptr()),
        .strides = const_cast<int64_t*>(owner.stride_ptr())},
       array);
  return true;
}

/// PyTorch negates some views lazily, by a flag that DLPack leaves out.
bool is_negated(nb::handle tensor) {
  static const nb::handle name = PyUnicode_InternFromString("is_neg");
  return tensor.attr(name)().ptr() == Py_True;
}

const View& checked(std::string_view call, std::string_view name, const Array& array) {
  const auto subject = [&] { return std::string(call) + ": " + std::string(name); };
  if (!array.fault.empty()) throw TypeError(subject() + " " + array.fault);
  if (array.view.rank > kMaxRank) {
    throw Error(subject() + " has " + std::to_string(array.view.rank) +
                " axes; at most 4 would do");
  }
  return array.view;
}

}  // namespace

Input::Input(nb::handle object) {
  if (const ExchangeApi* api = exchange_api(object.type())) {
    if (is_negated(object)) object = copy = object.attr("resolve_neg")();
    take_tensor(*api, object, *this);
  } else if (!take_ndarray(object, *this)) {
    // NumPy arrays may be misaligned or byte-swapped, which a copy is not.
    const nb::object dtype = object.attr("dtype").attr("newbyteorder")("=");
    if (!take_ndarray(object.attr("astype")(dtype), *this)) {
      fault = "has dtype " + std::string(nb::str(dtype).c_str()) +
              "; float32, float16, bfloat16 or float64 would do";
    }
  }
}

Output::Output(nb::handle object) {
  if (const ExchangeApi* api = exchange_api(object.type())) {
    take_tensor(*api, object, *this);
  } else if (!take_ndarray(object, *this)) {
    fault = "must be an aligned array of float32, float16, bfloat16 or float64";
  }
}

ConstView view_of(std::string_view call, std::string_view name, const Input& array) {
  return checked(call, name, array);
}

View view_of(std::string_view call, std::string_view name, const Output& array) {
  return checked(call, name, array);
}

}  // namespace maskfuse::python
