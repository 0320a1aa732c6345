#include "arrays.h"

#include <string>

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

template <class Result, class Array>
Result make_view(std::string_view call, std::string_view name, const Array& array) {
  const auto subject = [&] { return std::string(call) + ": " + std::string(name); };
  const std::optional<DType> dtype = known_dtype(array.dtype());
  if (!dtype) {
    throw TypeError(subject() + " has an unsupported " + std::to_string(array.dtype().bits) +
                    "-bit dtype; float32, float16, bfloat16 or float64 would do");
  }
  if (array.ndim() > kMaxRank) {
    throw Error(subject() + " has " + std::to_string(array.ndim()) + " axes; at most 4 would do");
  }
  Result view;
  view.data = array.data();
  view.dtype = *dtype;
  view.rank = static_cast<int>(array.ndim());
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = static_cast<int64_t>(array.shape(axis));
    view.strides[axis] = array.stride(axis);
  }
  if (array.device_type() == nb::device::cuda::value) {
    view.device.cuda = array.device_id();
  } else if (array.device_type() != nb::device::cpu::value &&
             array.device_type() != nb::device::cuda_host::value) {
    throw TypeError(subject() + " is on an unsupported device; it must be on the CPU or CUDA");
  }
  return view;
}

}  // namespace

ConstView view_of(std::string_view call, std::string_view name, const Input& array) {
  return make_view<ConstView>(call, name, array);
}

View view_of(std::string_view call, std::string_view name, const Output& array) {
  return make_view<View>(call, name, array);
}

}  // namespace maskfuse::python
