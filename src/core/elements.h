// Single elements of any dtype, for code that is not on a hot path.
#pragma once

#include <cstdint>

#include "maskfuse/view.h"

namespace maskfuse {

constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat16; }

/// The dtype of a log-sum-exp, and of sums, for inputs of this dtype.
constexpr DType wide_dtype(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

double load_element(DType dtype, const void* address);

/// Rounds to the nearest value of `dtype`, which must be floating.
void store_element(DType dtype, void* address, double value);

template <class... Index>
double get(const ConstView& array, Index... index) {
  return load_element(array.dtype, array.at(index...));
}

template <class... Index>
void put(double value, const View& array, Index... index) {
  store_element(array.dtype, array.at(index...), value);
}

void fill_zero(const View& array);

/// The same elements with four axes: new ones lead, and every axis of size 1 has stride 0.
template <class Void>
BasicView<Void> broadcastable(const BasicView<Void>& array) {
  BasicView<Void> result = array;
  result.rank = kMaxRank;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    const int source = axis - (kMaxRank - array.rank);
    result.shape[axis] = source < 0 ? 1 : array.shape[source];
    result.strides[axis] = result.shape[axis] == 1 ? 0 : array.strides[source];
  }
  return result;
}

}  // namespace maskfuse
