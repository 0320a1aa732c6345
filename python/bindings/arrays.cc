#include "arrays.h"

#include <cstdint>

#include "tensors.h"

namespace maskfuse::python {
namespace {

std::optional<DType> known_dtype(DLDataType dtype) {
  const auto is = [&](DLDataTypeCode code, int bits) {
    return dtype.code == code && dtype.bits == bits;
  };
  if (is(kDLFloat, 32)) return DType::kFloat32;
  if (is(kDLBfloat, 16)) return DType::kBFloat16;
  if (is(kDLFloat, 16)) return DType::kFloat16;
  if (is(kDLFloat, 64)) return DType::kFloat64;
  if (is(kDLBool, 8)) return DType::kBool;
  if (is(kDLInt, 32)) return DType::kInt32;
  if (is(kDLInt, 64)) return DType::kInt64;
  return std::nullopt;
}

void take(const DLTensor& tensor, Array& array) {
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
  if (tensor.device.device_type == kDLCUDA) {
    view.device.cuda = tensor.device.device_id;
  } else if (tensor.device.device_type != kDLCPU && tensor.device.device_type != kDLCUDAHost) {
    array.fault = "is on an unsupported device; it must be on the CPU or CUDA";
  }
}

void take(StoredTensor tensor, Array& array) {
  array.copy = std::move(tensor.copy);
  array.fault = std::move(tensor.fault);
  if (array.fault.empty()) take(tensor.elements, array);
}

/// False if the elements cannot be read where they are.
bool take_ndarray(nb::handle object, Array& array) {
  const auto& owner = array.owner;
  if (!nb::try_cast(object, array.owner, false)) return false;
  if (reinterpret_cast<uintptr_t>(owner.data()) % std::max<size_t>(owner.itemsize(), 1) != 0) {
    return false;
  }
  take(DLTensor{.data = const_cast<void*>(owner.data()),
                .device = {static_cast<DLDeviceType>(owner.device_type()), owner.device_id()},
                .ndim = static_cast<int32_t>(owner.ndim()),
                .dtype = {owner.dtype().code, owner.dtype().bits, owner.dtype().lanes},
                .shape = const_cast<int64_t*>(owner.shape_ptr()),
                .strides = const_cast<int64_t*>(owner.stride_ptr()),
                .byte_offset = 0},
       array);
  return true;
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
  if (const DLPackExchangeAPI* api = exchange_api(object)) {
    take(tensor_to_read(*api, object), *this);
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
  if (const DLPackExchangeAPI* api = exchange_api(object)) {
    take(tensor_to_write(*api, object), *this);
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
