// The two-dimensional arrays that the kernels work on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "core/portable.h"
#include "maskfuse/view.h"

namespace maskfuse::cpu {

inline constexpr int kCacheLine = 64;

/// Floats in the widest vector of any target. Scratch rows are padded to a multiple of it.
inline constexpr int kWidestVector = 16;

constexpr int padded(int64_t words) { return round_up(static_cast<int>(words), kWidestVector); }

/// Keys, lanes or tiles begin … end − 1.
struct Range {
  int32_t begin;
  int32_t end;

  int size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Contiguous rows of words. A word is a float, a double, or a pair of bfloat16 in a float's place.
template <class Real>
struct Matrix {
  Real* data = nullptr;
  int64_t stride = 0;

  Real* operator[](int64_t row) const { return data + row * stride; }
  Matrix from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }
  operator Matrix<const Real>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<Real>)
  {
    return {data, stride};
  }
};

template <class Real>
using ConstMatrix = Matrix<const Real>;

template <class Real>
inline constexpr DType kDTypeOf = dtype_of(static_cast<const Real*>(nullptr));

/// Calls body(Real()) with the type that inputs of this dtype are summed in.
template <class Body>
auto with_real(DType dtype, const Body& body) {
  return dtype == DType::kFloat64 ? body(double()) : body(float());
}

/// Rows of a caller's array, in any dtype and strides.
template <class Void>
struct BasicRows {
  Void* data;
  DType dtype;
  int count;
  int channels;
  int64_t stride;  ///< In elements, as is the next.
  int64_t channel_stride;
  const int64_t* list = nullptr;  ///< If set, row r lies list[r] strides from `data`, and not r.

  /// In elements.
  int64_t offset(int row) const { return (list == nullptr ? row : list[row]) * stride; }

  /// Whether vectors of `width` channels can be loaded in place without passing a row's end.
  bool has_whole_vectors(int width) const {
    return channel_stride == 1 && (channels & (width - 1)) == 0;
  }

  /// Those of the rows in `range` that there are.
  BasicRows slice(Range range) const {
    BasicRows part = *this;
    part.count = std::min(count, range.end) - range.begin;
    if (list == nullptr) return part.moved(range.begin * stride);
    part.list += range.begin;
    return part;
  }

  BasicRows columns(int64_t first, int size) const {
    BasicRows part = moved(first * channel_stride);
    part.channels = size;
    return part;
  }

  operator BasicRows<const void>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<Void>)
  {
    return {data, dtype, count, channels, stride, channel_stride, list};
  }

 private:
  BasicRows moved(int64_t elements) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    BasicRows result = *this;
    result.data = static_cast<Byte*>(data) + elements * size_of(dtype);
    return result;
  }
};

using Rows = BasicRows<void>;
using ConstRows = BasicRows<const void>;

/// Consecutive rows of one head.
template <class Void>
BasicRows<Void> rows_of(const BasicView<Void>& array, int64_t sample, int64_t head, int64_t first,
                        int64_t count) {
  return {array.at(sample, head, first),
          array.dtype,
          static_cast<int>(count),
          static_cast<int>(array.shape[3]),
          array.strides[2],
          array.shape[3] == 1 && array.strides[3] != 0 ? 1 : array.strides[3]};
}

template <class Real>
ConstRows rows_of(Matrix<Real> matrix, int count, int channels) {
  return {matrix.data, kDTypeOf<Real>, count, channels, matrix.stride, 1};
}

/// For rows of contiguous words. Their list, if they have one, counts rows of this matrix.
template <class Real>
ConstMatrix<Real> matrix_of(const ConstRows& rows) {
  return {static_cast<const Real*>(rows.data), rows.stride};
}

/// Whether the rows are a matrix as they lie, to be read in vectors of `width`.
template <class Real, class Void>
bool is_matrix(const BasicRows<Void>& rows, int width) {
  return rows.dtype == kDTypeOf<Real> && rows.list == nullptr && rows.has_whole_vectors(width);
}

}  // namespace maskfuse::cpu
