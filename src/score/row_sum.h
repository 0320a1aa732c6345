// The running softmax of one row, for the host or a device.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace maskfuse {

/// Σ exp(score) over some of a row's logits, as exp(peak) · total, which cannot overflow.
template <class Real>
struct RowSum {
  Real peak = -INFINITY;
  Real total = 0;  ///< 0 only if the row has seen nothing.

  /// What `join` did to the weights, exp(score − peak), of each side.
  struct Factors {
    Real own;
    Real other;
  };

  /// A sink, or a part of which only the log-sum-exp is known. −inf is nothing.
  MASKFUSE_PORTABLE static RowSum of(Real logit) { return {logit, Real(logit != -INFINITY)}; }

  /// Takes in other logits of the row. A score of 1 in either stands for `unit`.
  MASKFUSE_PORTABLE Factors join(const RowSum& other, Real unit = 1) {
    if (other.total == 0) return {1, 0};
    if (total == 0) {
      *this = other;
      return {0, 1};
    }
    const Real top = other.peak > peak ? other.peak : peak;
    const Factors factors = {std::exp((peak - top) * unit), std::exp((other.peak - top) * unit)};
    *this = {top, total * factors.own + other.total * factors.other};
    return factors;
  }

  MASKFUSE_PORTABLE Real lse() const { return peak + std::log(total); }
};

}  // namespace maskfuse
