#pragma once

#include <array>
#include <cstdint>

#include "cpu/matrix.h"

namespace maskfuse::cpu {

/// A queue of rows that will be needed soon. Products fetch one cache line of them with each step,
/// so memory is read while the multipliers are busy and not in between.
class Prefetcher {
 public:
  /// Addresses next, next + step, … They may run past the rows, which a prefetch allows.
  struct Sweep {
    uintptr_t next;
    int64_t step;
  };

  /// Queues `rows` ahead of what is waiting, and forgets the oldest rows if there are too many.
  void push(const ConstRows& rows) {
    if (rows.channel_stride != 1 || rows.count <= 0) return;
    const auto start = reinterpret_cast<uintptr_t>(rows.data);
    const int64_t row_bytes = rows.channels * size_of(rows.dtype);
    top_ = (top_ + 1) % kCapacity;
    size_ += size_ < kCapacity ? 1 : 0;
    if (rows.stride == rows.channels) {
      regions_[top_] = {start, kCacheLine, ceil_div<int64_t>(rows.count * row_bytes, kCacheLine),
                        1};
    } else {
      const int64_t lines = ceil_div<int64_t>(row_bytes + start % kCacheLine, kCacheLine);
      regions_[top_] = {start, rows.stride * size_of(rows.dtype), rows.count, lines};
    }
  }

  void clear() { size_ = 0; }

  /// The next `lines` addresses. With nothing queued, one address that is in cache already.
  Sweep take(int64_t lines) {
    if (size_ == 0) return {reinterpret_cast<uintptr_t>(this), 0};
    Region& region = regions_[top_];
    const Sweep sweep = {region.start + region.done * region.step, region.step};
    region.done += lines;
    if (region.done >= region.length) {
      region.done = 0;
      region.start += kCacheLine;
      if (--region.passes <= 0) {
        top_ = (top_ + kCapacity - 1) % kCapacity;
        --size_;
      }
    }
    return sweep;
  }

 private:
  static constexpr unsigned kCapacity = 16;

  /// Contiguous rows are one pass. Strided rows take a pass for each cache line of a row.
  struct Region {
    uintptr_t start;
    int64_t step;
    int64_t length;
    int64_t passes;
    int64_t done = 0;
  };

  std::array<Region, kCapacity> regions_;
  unsigned top_ = 0;
  unsigned size_ = 0;
};

}  // namespace maskfuse::cpu
