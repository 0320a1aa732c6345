#include "backends/cuda/sm90/tensor_map.h"

#include <array>
#include <stdexcept>

#include "backends/cuda/runtime/session.h"
#include "core/text.h"

namespace maskfuse::cuda::sm90 {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int64_t kAlignment = 16;
constexpr int64_t kStrideLimit = int64_t{1} << 40;

int64_t stride_bytes(const ConstView& array, int axis) {
  return array.shape[axis] == 1 ? kAlignment : array.strides[axis] * kElementBytes;
}

}  // namespace

bool is_mappable(const ConstView& array) {
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = stride_bytes(array, axis);
    if (stride < 0 || stride >= kStrideLimit || stride % kAlignment != 0) return false;
  }
  return array.strides[3] == 1 && reinterpret_cast<uintptr_t>(array.data) % kAlignment == 0;
}

CUtensorMap map_of(const ConstView& array, int rows, int heads) {
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      driver_function("cuTensorMapEncodeTiled"));
  std::array<cuuint64_t, 4> shape{};
  std::array<cuuint64_t, 3> strides{};
  for (int axis = 0; axis < 4; ++axis) shape[axis] = array.shape[3 - axis];
  for (int axis = 0; axis < 3; ++axis) strides[axis] = stride_bytes(array, 2 - axis);
  const std::array<cuuint32_t, 4> box = {kPanelColumns, static_cast<cuuint32_t>(rows),
                                         static_cast<cuuint32_t>(heads), 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};

  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(array.data), shape.data(),
             strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    fail<std::runtime_error>("maskfuse: CUDA error ", static_cast<int>(status),
                             " while mapping an array of shape ", shape_text(array));
  }
  return map;
}

}  // namespace maskfuse::cuda::sm90
