#pragma once

#include "backends/cuda/runtime/elements.cuh"

namespace maskfuse::cuda {

/// The end of a row's softmax, from its largest score and its sum of exp(score − peak).
/// kQuick takes the hardware's approximations, which are off by a few units in the last place.
template <class Real, bool kQuick = false>
struct Normaliser {
  Real factor;  ///< Turns exp(score − peak) into a probability.
  Real lse;

  __device__ Normaliser(Real peak, Real total, Real sink) {
    if (total == 0) {
      factor = 0;
      lse = sink;
    } else if (sink == -kInfinity<Real>) {
      factor = kQuick ? __fdividef(1, total) : 1 / total;
      lse = peak + (kQuick ? __logf(total) : log(total));
    } else {
      const Real top = max(peak, sink);
      const Real shrink = exp(peak - top);
      total = total * shrink + exp(sink - top);
      factor = shrink / total;
      lse = top + log(total);
    }
  }
};

/// A head's sink, which is −inf where the call has none.
template <class Real>
__device__ Real sink_of(const ConstView& sinks, int32_t head) {
  return sinks.data != nullptr ? get<Real>(sinks, head) : -kInfinity<Real>;
}

}  // namespace maskfuse::cuda
