// Single elements of any floating dtype, on the device.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <limits>

#include "maskfuse/view.h"

namespace maskfuse::cuda {

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

template <class Void>
__device__ int64_t offset_of(const BasicView<Void>& array, int64_t i0, int64_t i1 = 0,
                             int64_t i2 = 0, int64_t i3 = 0) {
  return i0 * array.strides[0] + i1 * array.strides[1] + i2 * array.strides[2] +
         i3 * array.strides[3];
}

/// The address of an element of an array whose dtype is known to be T.
template <class T, class Void, class... Index>
__device__ T* address_of(const BasicView<Void>& array, Index... index) {
  return static_cast<T*>(array.data) + offset_of(array, index...);
}

template <class Real, class Void, class... Index>
__device__ Real get(const BasicView<Void>& array, Index... index) {
  const int64_t offset = offset_of(array, index...);
  switch (array.dtype) {
    case DType::kFloat16:
      return __half2float(static_cast<const __half*>(array.data)[offset]);
    case DType::kBFloat16:
      return __bfloat162float(static_cast<const __nv_bfloat16*>(array.data)[offset]);
    case DType::kFloat32:
      return static_cast<const float*>(array.data)[offset];
    default:
      return static_cast<Real>(static_cast<const double*>(array.data)[offset]);
  }
}

/// A double goes only into a float64 array, and a float into the others.
template <class... Index>
__device__ void put(double value, const View& array, Index... index) {
  *address_of<double>(array, index...) = value;
}

template <class... Index>
__device__ void put(float value, const View& array, Index... index) {
  const int64_t offset = offset_of(array, index...);
  if (array.dtype == DType::kFloat16) {
    static_cast<__half*>(array.data)[offset] = __float2half_rn(value);
  } else if (array.dtype == DType::kBFloat16) {
    static_cast<__nv_bfloat16*>(array.data)[offset] = __float2bfloat16_rn(value);
  } else {
    static_cast<float*>(array.data)[offset] = value;
  }
}

/// A row of a [B, H, L, …] array.
struct RowIndex {
  int32_t sample;
  int32_t head;
  int32_t row;
};

inline int64_t row_count(const Extents& shape) { return shape[0] * shape[1] * shape[2]; }

/// Row `number`, counting in row-major order. Past the last, `sample` is out of range.
__device__ inline RowIndex row_at(int64_t number, const Extents& shape) {
  const int64_t slice = number / shape[2];
  return {static_cast<int32_t>(slice / shape[1]), static_cast<int32_t>(slice % shape[1]),
          static_cast<int32_t>(number % shape[2])};
}

}  // namespace maskfuse::cuda
