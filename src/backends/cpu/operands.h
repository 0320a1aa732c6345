// Reads a caller's rows, copying only where it has to.
#pragma once

#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// The rows as a matrix that can be read in whole vectors.
template <class Real>
ConstMatrix<Real> reals_of(const Kernels<Real>& kernels, const ConstRows& rows,
                           Matrix<Real> scratch) {
  if (is_matrix<Real>(rows, kernels.width)) return matrix_of<Real>(rows);
  kernels.widen(rows, scratch);
  return scratch;
}

/// A row for each lane of the block: the array's own where they can be described, else Reals.
template <class Real>
ConstRows lane_rows(const Kernels<Real>& kernels, const ConstView& array, const Block& block,
                    Range columns, Matrix<Real> scratch) {
  const auto rows_of_head = [&](int64_t head) {
    return block.rows(array, head).columns(columns.begin, columns.size());
  };
  ConstRows rows = rows_of_head(block.first_head);
  if (block.heads == 1) return rows;
  if (block.queries.count == 1) rows.stride = array.strides[1];
  if (array.strides[1] == rows.stride * block.queries.count) {
    rows.count = block.lanes();
    return rows;
  }
  block.for_each_head(
      [&](int64_t head, int lane) { kernels.widen(rows_of_head(head), scratch.from(lane)); });
  return rows_of(scratch, block.lanes(), rows.channels);
}

template <class Real>
ConstRows lane_rows(const Kernels<Real>& kernels, const ConstView& array, const Block& block,
                    Matrix<Real> scratch) {
  return lane_rows(kernels, array, block, {0, static_cast<int32_t>(array.shape[3])}, scratch);
}

/// A log-sum-exp, or its gradient.
template <class Real>
Real row_number(const ConstView& array, int64_t sample, int64_t head, int64_t query) {
  return *static_cast<const Real*>(array.at(sample, head, query));
}

}  // namespace maskfuse::cpu
