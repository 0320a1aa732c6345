#pragma once

#include <array>
#include <cstdint>

#include "cpu/matrix.h"

namespace maskfuse::cpu {

/// A stack of rows that will be needed soon. Products fetch one cache line of them with each step,
/// so memory is read while the multipliers are busy and not in between.
class Prefetcher {
 public:
  /// A walk over the cache lines of some rows. It may run past them, which a prefetch allows.
  struct Sweep {
    uintptr_t next;
    uintptr_t row_end;
    int64_t stride;  ///< In bytes, as is the next.
    int64_t row_size;
    int64_t lines_left;

    void step() {
      __builtin_prefetch(reinterpret_cast<const void*>(next));  // NOLINT(performance-no-int-to-ptr)
      next += kCacheLine;
      if (next == row_end) {
        row_end += stride;
        next = row_end - row_size;
      }
    }
  };

  /// Puts `rows` ahead of what is waiting, and forgets the oldest rows if there are too many.
  void push(const ConstRows& rows) {
    if (rows.channel_stride != 1 || rows.count <= 0) return;
    const auto start = reinterpret_cast<uintptr_t>(rows.data);
    const bool contiguous = rows.stride == rows.channels;
    const int64_t bytes =
        (contiguous ? rows.count : 1) * int64_t{rows.channels} * size_of(rows.dtype);
    const int64_t lines =
        ceil_div<int64_t>(bytes + static_cast<int64_t>(start % kCacheLine), kCacheLine);
    top_ = (top_ + 1) % kCapacity;
    size_ += size_ < kCapacity ? 1 : 0;
    sweeps_[top_] = {start, start + lines * kCacheLine,
                     contiguous ? 0 : rows.stride * size_of(rows.dtype), lines * kCacheLine,
                     contiguous ? lines : lines * rows.count};
  }

  void clear() { size_ = 0; }

  /// The sweep to take `steps` steps of. With nothing waiting, one that stays on a line in cache.
  Sweep& take(int steps) {
    if (size_ > 0 && sweeps_[top_].lines_left <= 0) {
      top_ = (top_ + kCapacity - 1) % kCapacity;
      --size_;
    }
    Sweep& sweep = sweeps_[top_];
    if (size_ == 0) {
      const auto here = reinterpret_cast<uintptr_t>(this);
      sweep = {here, here + kCacheLine, 0, kCacheLine, 0};
    }
    sweep.lines_left -= steps;
    return sweep;
  }

 private:
  static constexpr unsigned kCapacity = 16;

  std::array<Sweep, kCapacity> sweeps_;
  unsigned top_ = 0;
  unsigned size_ = 0;
};

}  // namespace maskfuse::cpu
