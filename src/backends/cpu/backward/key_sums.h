#pragma once

#include "backends/cpu/kernels.h"
#include "plan/problem.h"

namespace maskfuse::cpu {

/// Float sums of d_k and d_v for some keys of one K/V head.
class KeySums {
 public:
  KeySums(const Problem& problem, int capacity)
      : capacity_(capacity),
        d_k_(capacity, problem.head_size),
        d_v_(capacity, problem.value_size) {}

  int capacity() const { return capacity_; }
  Range keys() const { return keys_; }

  void start(Range keys) {
    keys_ = keys;
    touched_ = {};
  }

  /// Where a product puts the terms of a tile's keys.
  struct Target {
    Matrix d_k;
    Matrix d_v;
    const int64_t* list;  ///< As in Product. Valid until the next `open`.
    bool add;             ///< If not, the sums are to be overwritten.
  };
  Target open(const Indices& keys);

  void write(const Kernels& kernels, int64_t sample, int64_t kv_head,
             const Gradients& gradients) const;

 private:
  Matrix d_k(int32_t key) const { return d_k_.from(key - keys_.begin); }
  Matrix d_v(int32_t key) const { return d_v_.from(key - keys_.begin); }

  int capacity_;
  Range keys_ = {};
  Range touched_ = {};
  Scratch d_k_;
  Scratch d_v_;
  std::array<int64_t, kTileKeys> list_;
};

}  // namespace maskfuse::cpu
