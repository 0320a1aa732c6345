#pragma once

#include <cstdint>

#include "backends/cpu/matrix.h"

namespace maskfuse::cpu {

/// Prefetches the cache lines of some rows, one at each step and in address order, which is what
/// memory serves fastest. It carries on past the last row, as a prefetch may.
class Sweep {
 public:
  Sweep() = default;

  /// The rows must have contiguous channels.
  explicit Sweep(const ConstRows& rows, int64_t first_row = 0)
      : stride_(rows.stride * size_of(rows.dtype)),
        next_(reinterpret_cast<uintptr_t>(rows.data) + first_row * stride_) {
    const int64_t row_bytes = rows.channels * size_of(rows.dtype);
    const auto lines_of = [&](int64_t bytes) {
      return ceil_div<int64_t>(bytes + static_cast<int64_t>(next_ % kCacheLine), kCacheLine);
    };
    const bool has_gaps = stride_ != row_bytes;
    lines = has_gaps ? rows.count * lines_of(row_bytes) : lines_of(rows.count * row_bytes);
    row_size_ = lines_of(row_bytes) * kCacheLine;
    row_end_ = has_gaps ? next_ + row_size_ : 0;
  }

  /// For a loop that must step when there is nothing to fetch: it stays on a line that is in cache.
  static Sweep idle(const void* cached) {
    Sweep sweep;
    sweep.stride_ = sweep.lines = 0;
    sweep.next_ = reinterpret_cast<uintptr_t>(cached);
    sweep.row_size_ = kCacheLine;
    sweep.row_end_ = sweep.next_ + kCacheLine;
    return sweep;
  }

  void step() {
    __builtin_prefetch(reinterpret_cast<const void*>(next_));
    next_ += kCacheLine;
    if (next_ == row_end_) [[unlikely]] {
      row_end_ += stride_;
      next_ = row_end_ - row_size_;
    }
  }

  int64_t lines;  ///< The steps that cover the rows.

 private:
  int64_t stride_;  // In bytes.
  uintptr_t next_;
  int64_t row_size_;
  uintptr_t row_end_;
};

}  // namespace maskfuse::cpu
