#pragma once

#include <array>

#include "backends/cpu/sweep.h"
#include "backends/cpu/tiles/block.h"

namespace maskfuse::cpu {

/// A stack of rows that will be needed soon. Products fetch a little of them with each step, so
/// memory is read while the multipliers are busy and not in between.
class Prefetcher {
 public:
  /// Puts `rows` ahead of what is waiting, and forgets the oldest rows if there are too many. Their
  /// list must last until `clear`.
  void push(const ConstRows& rows, int steps_per_line = 1) {
    if (rows.channel_stride != 1 || rows.count <= 0) return;
    top_ = (top_ + 1) % kCapacity;
    size_ += size_ < kCapacity ? 1 : 0;
    sweeps_[top_] = Sweep(rows, steps_per_line);
  }

  /// A block's rows of an array with a row for each query, or those of its first few heads.
  void push(const ConstView& array, const Block& block) {
    for (int h = std::min(block.heads, kMostHeads); h-- > 0;)
      push(block.rows(array, block.first_head + h));
  }

  void clear() { size_ = 0; }

  /// The sweep to take `steps` steps of, or null.
  Sweep* take(int steps) {
    if (size_ == 0) return nullptr;
    Sweep& sweep = sweeps_[top_];
    sweep.steps -= steps;
    if (sweep.steps <= 0) {
      top_ = (top_ + kCapacity - 1) % kCapacity;
      --size_;
    }
    return &sweep;
  }

 private:
  static constexpr unsigned kCapacity = 16;
  static constexpr int kMostHeads = 4;

  std::array<Sweep, kCapacity> sweeps_;
  unsigned top_ = 0;
  unsigned size_ = 0;
};

}  // namespace maskfuse::cpu
