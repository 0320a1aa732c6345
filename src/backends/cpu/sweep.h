#pragma once

#include <cstdint>

#include "backends/cpu/matrix.h"

namespace maskfuse::cpu {

/// Prefetches the cache lines of some rows, a step at a time and in address order, which is what
/// memory serves fastest. It carries on past the last of evenly spaced rows, as a prefetch may, and
/// stays on the last of a list.
class Sweep {
 public:
  Sweep() = default;

  /// The rows must have contiguous channels.
  Sweep(const ConstRows& rows, int steps_per_line)
      : step_size_(kCacheLine / steps_per_line), stride_(rows.stride * size_of(rows.dtype)) {
    if (rows.list != nullptr) {
      row_ = rows.list;
      last_row_ = rows.list + rows.count - 1;
    }
    next_ = reinterpret_cast<uintptr_t>(rows.data) + rows.offset(0) * size_of(rows.dtype);
    const int64_t row_bytes = rows.channels * size_of(rows.dtype);
    const auto lines_of = [&](int64_t bytes) {
      return ceil_div<int64_t>(bytes + static_cast<int64_t>(next_ % kCacheLine), kCacheLine);
    };
    const bool has_gaps = stride_ != row_bytes || rows.list != nullptr;
    steps = steps_per_line *
            (has_gaps ? rows.count * lines_of(row_bytes) : lines_of(rows.count * row_bytes));
    row_size_ = lines_of(row_bytes) * kCacheLine;
    row_end_ = has_gaps ? next_ + row_size_ : 0;
  }

  void step() {
    __builtin_prefetch(reinterpret_cast<const void*>(next_));
    next_ += step_size_;
    if (next_ == row_end_) [[unlikely]] {
      row_end_ += stride_ * rows_to_next();
      next_ = row_end_ - row_size_;
    }
  }

  int64_t steps;  ///< Those that cover the rows.

 private:
  int64_t rows_to_next() {
    if (row_ == last_row_) return row_ == nullptr ? 1 : 0;
    ++row_;
    return row_[0] - row_[-1];
  }

  int64_t step_size_;  // In bytes, as are the next.
  int64_t stride_;
  uintptr_t next_;
  int64_t row_size_;
  uintptr_t row_end_;
  const int64_t* row_ = nullptr;  // In the list, if there is one.
  const int64_t* last_row_ = nullptr;
};

}  // namespace maskfuse::cpu
