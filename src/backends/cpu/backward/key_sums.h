#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "plan/problem.h"

namespace maskfuse::cpu {

/// Where a product puts the terms of a tile's keys.
template <class Real>
struct KeyTarget {
  Matrix<Real> d_k;
  Matrix<Real> d_v;
  const int64_t* list = nullptr;  ///< If set, the row of each key.
  bool add = false;               ///< If not, the rows are to be overwritten.
};

/// The sums of d_k and d_v for one K/V head. Threads may work on different keys at once.
template <class Real>
class KeySums {
 public:
  KeySums(const Problem& problem, const Kernels<Real>& kernels, const Gradients& gradients);

  void start(int64_t sample, int64_t kv_head);
  KeyTarget<Real> open(const Indices& keys);

  /// Rounds them to their gradients.
  void write(Range keys) const;

 private:
  struct Sums {
    Sums(const View& gradient, int width);

    const View& gradient;
    bool is_in_place;
    Scratch<Real> scratch;
    Rows to = {};
    Matrix<Real> rows;
  };

  const Kernels<Real>& kernels_;
  std::array<Sums, 2> sums_;
  std::vector<uint8_t> has_terms_;  // For each key. Other rows hold anything.
};

}  // namespace maskfuse::cpu
