#pragma once

#include "backends/cpu/forward/partial.h"
#include "backends/cpu/scorer.h"

namespace maskfuse::cpu {

/// The forward pass of a block: scores, softmax and the sum of values. One for each thread.
class Attender {
 public:
  Attender(const Problem& problem, const Kernels& kernels, Layout layout);

  Scorer& scorer() { return scorer_; }
  void start(const Visit& visit) { scorer_.start(visit); }

  /// Over some of the block's tiles: at least one, if it has any.
  void attend(Range tiles, Partial& result);

 private:
  void start_softmax(Softmax& softmax) const;
  bool sum_values_by_key(Range tiles, bool guarded, Partial& result);
  void add_values_by_lane(const Tile& tile, Partial& result, bool is_first);

  const Problem& problem_;
  const Kernels& kernels_;
  Layout layout_;
  Scorer scorer_;
  Scratch values_;
  Scratch sums_;  // Key-major: the running sums, by channel. Lane-major: one tile's, by lane.
};

}  // namespace maskfuse::cpu
