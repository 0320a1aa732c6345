#pragma once

#include "backends/cpu/backward/differentiator.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {

/// The backward pass of one K/V head. Its steps are its blocks, and then writing d_k and d_v.
template <class Real>
struct Head : Relay {
  static constexpr int32_t kKeysToWrite = 512;  ///< In one step.

  explicit Head(const BackwardCall<Real>& call)
      : Relay(call.partition.per_kv_head() + ceil_div<int64_t>(call.problem.keys, kKeysToWrite)),
        sums(call.problem, call.kernels, call.gradients) {}

  KeySums<Real> sums;
  int64_t first_block = 0;
};

/// Takes the steps of heads. One for each thread.
template <class Real>
class HeadWorker {
 public:
  /// `sink_terms` is as in Wanted.
  HeadWorker(const BackwardCall<Real>& call, Tasks& tasks, Real* sink_terms);

  /// Makes `head` the one that begins at this block.
  void start(Head<Real>& head, int64_t first_block) const;

  /// Until none is left. `next_block` is where this thread will go on, if that is known.
  void run(Head<Real>& head, std::optional<int64_t> next_block);

 private:
  void differentiate(Head<Real>& head, int64_t step, std::optional<int64_t> next_block);
  void prefetch(const Block& block, bool ends_head);

  const BackwardCall<Real>& call_;
  Tasks& tasks_;
  Real* sink_terms_;
  Differentiator<Real> differentiator_;
  KeyTerms<Real> key_terms_;
  Tiler tiler_;
  std::optional<int64_t> ahead_;  // The block that is expected next,
  Visit visit_ahead_ = {};        // and its tiles.
};

}  // namespace maskfuse::cpu
