#pragma once

#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// Float sums of d_k and d_v for some keys of one K/V head.
class KeySums {
 public:
  KeySums(const Problem& problem, int capacity)
      : capacity_(capacity),
        d_k_(capacity, problem.head_size),
        d_v_(capacity, problem.value_size) {}

  int capacity() const { return capacity_; }

  void start(Range keys) {
    keys_ = keys;
    touched_ = {};
  }

  /// Readies the sums of `keys`. Gives true if they are to be added to, false if overwritten.
  bool open(Range keys);
  Matrix d_k(int32_t key) const { return d_k_.from(key - keys_.begin); }
  Matrix d_v(int32_t key) const { return d_v_.from(key - keys_.begin); }

  void write(const Kernels& kernels, int64_t sample, int64_t kv_head,
             const Gradients& gradients) const;

 private:
  int capacity_;
  Range keys_ = {};
  Range touched_ = {};
  Scratch d_k_;
  Scratch d_v_;
};

}  // namespace maskfuse::cpu
