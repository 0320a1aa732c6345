#pragma once

#include "backends/cpu/partial.h"
#include "backends/cpu/scorer.h"

namespace maskfuse::cpu {

/// The forward pass of a block: scores, softmax and the sum of values. One for each thread.
class Attender {
 public:
  Attender(const Problem& problem, const Kernels& kernels, Layout layout);

  Scorer& scorer() { return scorer_; }
  void attend(const Visit& visit, Partial& result);

 private:
  void start_softmax(Softmax& softmax) const;
  void sum_values_by_key(const Visit& visit, bool guarded, Partial& result);
  void add_values_by_lane(const Tile& tile, const Patch& patch, Partial& result, bool is_first);

  const Problem& problem_;
  const Kernels& kernels_;
  Layout layout_;
  Scorer scorer_;
  Scratch values_;
  Scratch sums_;  // Key-major: the running sums, by channel. Lane-major: one tile's, by lane.
};

}  // namespace maskfuse::cpu
