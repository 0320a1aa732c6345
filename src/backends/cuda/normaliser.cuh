#pragma once

#include "backends/cuda/runtime/elements.cuh"

namespace maskfuse::cuda {

/// A product that is never fused with an addition, so that every kernel gets the same score.
__device__ inline float times(float left, float right) { return __fmul_rn(left, right); }
__device__ inline double times(double left, double right) { return __dmul_rn(left, right); }

/// The end of a row's softmax, from its largest score and its sum of exp(score − peak).
/// kQuick takes the hardware's approximations, which are off by a few units in the last place.
template <class Real, bool kQuick = false>
struct Normaliser {
  Real factor;  ///< Turns exp(score − peak) into a probability.
  Real lse;
  Real sink_share = 0;

  __device__ Normaliser(Real peak, Real total, Real sink) {
    if (total == 0) {
      factor = 0;
      lse = sink;
      sink_share = 1;
    } else if (sink == -kInfinity<Real>) {
      factor = kQuick ? __fdividef(1, total) : 1 / total;
      lse = peak + (kQuick ? __logf(total) : log(total));
    } else {
      const Real top = max(peak, sink);
      const Real shrink = exp(peak - top);
      total = total * shrink + exp(sink - top);
      factor = shrink / total;
      lse = top + log(total);
      sink_share = exp(sink - top) / total;
    }
  }

  /// Whether `given` is this log-sum-exp but for rounding. It is not where backward has only some
  /// of the keys that forward had.
  __device__ bool matches(Real given) const {
    return abs(lse - given) <= 2 * std::numeric_limits<Real>::epsilon() * abs(given);
  }
};

/// A head's sink, which is −inf where the call has none.
template <class Real>
__device__ Real sink_of(const ConstView& sinks, int32_t head) {
  return sinks.data != nullptr ? get<Real>(sinks, head) : -kInfinity<Real>;
}

/// Whether rounding the log-sum-exp has lost so much that exp(score − lse) would not be forward's
/// weight in this dtype. Backward then works out the row's peak and total again.
template <class Real>
__device__ bool is_too_large(Real lse, DType dtype) {
  const bool is_narrow = dtype == DType::kFloat16 || dtype == DType::kBFloat16;
  return lse != -kInfinity<Real> && abs(lse) > (is_narrow ? 256 : 16);
}

}  // namespace maskfuse::cuda
