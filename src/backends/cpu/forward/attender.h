#pragma once

#include "backends/cpu/forward/partial.h"
#include "backends/cpu/scorer.h"

namespace maskfuse::cpu {

/// The forward pass of a block: scores, softmax and the sum of values. One for each thread.
template <class Real>
class Attender {
 public:
  Attender(const Problem& problem, const Kernels<Real>& kernels, Layout layout);

  Scorer<Real>& scorer() { return scorer_; }
  void start(const Visit& visit) { scorer_.start(visit); }

  /// Over some of the block's tiles: at least one, if it has any.
  void attend(Range tiles, Partial<Real>& result);

 private:
  void start_softmax(Softmax<Real>& softmax) const;
  bool sum_values_by_key(Range tiles, bool guarded, Partial<Real>& result);
  void add_values_by_lane(const Tile& tile, Partial<Real>& result, bool is_first);
  void stream_with_care(const Stream& values, Matrix<Real> sums);

  const Problem& problem_;
  const Kernels<Real>& kernels_;
  Layout layout_;
  Scorer<Real> scorer_;
  NonFinite<Real> non_finite_;
  Scratch<Real> sums_;  // Key-major: the running sums, by channel. Lane-major: one tile's, by lane.
};

}  // namespace maskfuse::cpu
