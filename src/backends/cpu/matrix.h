// The two-dimensional arrays that the kernels work on.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/portable.h"
#include "maskfuse/view.h"

namespace maskfuse::cpu {

inline constexpr int kCacheLine = 64;

/// Floats in the widest vector of any target. Scratch rows are padded to a multiple of it.
inline constexpr int kWidestVector = 16;

constexpr int padded(int64_t floats) { return round_up(static_cast<int>(floats), kWidestVector); }

/// Contiguous rows of 32-bit words. A word is a float, or a pair of bfloat16.
template <class Float>
struct BasicMatrix {
  Float* data = nullptr;
  int64_t stride = 0;

  Float* operator[](int64_t row) const { return data + row * stride; }
  BasicMatrix from(int64_t row, int64_t column = 0) const {
    return {(*this)[row] + column, stride};
  }
  operator BasicMatrix<const float>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<Float>)
  {
    return {data, stride};
  }
};

using Matrix = BasicMatrix<float>;
using ConstMatrix = BasicMatrix<const float>;

/// Consecutive rows of one head of a caller's array, in any dtype and strides.
template <class Void>
struct BasicRows {
  Void* data;
  DType dtype;
  int count;
  int channels;
  int64_t stride;  ///< In elements, as is the next.
  int64_t channel_stride;

  /// Whether vectors of `width` channels can be loaded in place without passing a row's end.
  bool has_whole_vectors(int width) const {
    return channel_stride == 1 && (channels & (width - 1)) == 0;
  }

  operator BasicRows<const void>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<Void>)
  {
    return {data, dtype, count, channels, stride, channel_stride};
  }
};

using Rows = BasicRows<void>;
using ConstRows = BasicRows<const void>;

template <class Void>
BasicRows<Void> rows_of(const BasicView<Void>& array, int64_t sample, int64_t head, int64_t first,
                        int64_t count) {
  return {array.at(sample, head, first),
          array.dtype,
          static_cast<int>(count),
          static_cast<int>(array.shape[3]),
          array.strides[2],
          array.shape[3] == 1 ? 1 : array.strides[3]};
}

/// As `rows_of`, for `channels` columns of an array with an axis of keys.
template <class Void>
BasicRows<Void> window_of(const BasicView<Void>& array, int64_t sample, int64_t head, int64_t first,
                          int64_t count, int64_t first_key, int keys) {
  return {array.at(sample, head, first, first_key),
          array.dtype,
          static_cast<int>(count),
          keys,
          array.strides[2],
          array.strides[3]};
}

inline ConstRows rows_of(ConstMatrix matrix, int count, int channels) {
  return {matrix.data, DType::kFloat32, count, channels, matrix.stride, 1};
}

}  // namespace maskfuse::cpu
