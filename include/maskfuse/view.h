// Non-owning strided arrays: how every call takes its inputs and returns its results.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "maskfuse/error.h"

namespace maskfuse {

enum class DType : uint8_t { kBool, kInt32, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64 };

/// Storage for the 16-bit types. Cast a pointer to your own half type to one of these.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr DType dtype_of(const bool*) { return DType::kBool; }
constexpr DType dtype_of(const uint8_t*) { return DType::kBool; }
constexpr DType dtype_of(const int32_t*) { return DType::kInt32; }
constexpr DType dtype_of(const int64_t*) { return DType::kInt64; }
constexpr DType dtype_of(const Float16*) { return DType::kFloat16; }
constexpr DType dtype_of(const BFloat16*) { return DType::kBFloat16; }
constexpr DType dtype_of(const float*) { return DType::kFloat32; }
constexpr DType dtype_of(const double*) { return DType::kFloat64; }

constexpr int64_t size_of(DType dtype) {
  constexpr std::array<int64_t, 7> kBytes = {1, 4, 8, 2, 2, 4, 8};
  return kBytes[static_cast<size_t>(dtype)];
}

/// Where an array lives: on the host, or on the CUDA device with this index.
struct Device {
  int cuda = -1;

  constexpr bool is_host() const { return cuda < 0; }
  bool operator==(const Device&) const = default;
};

inline constexpr int kMaxRank = 4;
using Extents = std::array<int64_t, kMaxRank>;

/// Up to four axes. Strides count elements, and may be zero or negative in an input.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType dtype = DType::kFloat32;
  int rank = 0;
  Extents shape = {1, 1, 1, 1};
  Extents strides = {0, 0, 0, 0};
  Device device;

  operator BasicView<const void>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<Void>)
  {
    return {data, dtype, rank, shape, strides, device};
  }

  /// The address of an element. Indices left out are zero.
  Void* at(int64_t i0, int64_t i1 = 0, int64_t i2 = 0, int64_t i3 = 0) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    const int64_t index = i0 * strides[0] + i1 * strides[1] + i2 * strides[2] + i3 * strides[3];
    return static_cast<Byte*>(data) + index * size_of(dtype);
  }

  bool empty() const { return shape[0] == 0 || shape[1] == 0 || shape[2] == 0 || shape[3] == 0; }
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

/// A view of contiguous row-major memory: `view(q.data(), {batch, heads, length, 64})`.
template <class T>
auto view(T* data, std::initializer_list<int64_t> shape, Device device = {}) {
  if (shape.size() > kMaxRank) throw Error("view: shape has more than 4 axes");
  std::conditional_t<std::is_const_v<T>, ConstView, View> result;
  result.data = data;
  result.dtype = dtype_of(data);
  result.rank = static_cast<int>(shape.size());
  result.device = device;
  uint64_t stride = 1;  // Unsigned, so that an absurd shape reaches the call that refuses it.
  for (int axis = result.rank - 1; axis >= 0; --axis) {
    result.shape[axis] = shape.begin()[axis];
    result.strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(result.shape[axis]);
  }
  return result;
}

}  // namespace maskfuse
