// How much work a problem is, and so how it is shared out. None of this changes a result's bits.
#pragma once

#include <algorithm>

#include "cpu/block.h"

namespace maskfuse::cpu {

/// About the multiply-adds of one forward block over `keys` keys, were nothing hidden.
inline double block_cost(const Problem& problem, const Partition& partition, int64_t keys) {
  constexpr int kLeastLanes = 8;  // Fewer wait for memory.
  constexpr int kSetUpKeys = 24;  // Reading queries and writing results.
  return static_cast<double>(std::max(partition.most_lanes(), kLeastLanes) * (keys + kSetUpKeys) *
                             (problem.head_size + problem.value_size));
}

/// One thread, if the work would be done before another had woken up.
inline int threads_for(const Problem& problem, double cost) {
  return cost < 4e5 ? 1 : problem.threads;
}

/// How many neighbouring tasks a thread takes at once: enough to reuse their keys, and little
/// enough for uneven samples to even out.
inline int64_t batch_for(double task_cost) {
  return static_cast<int64_t>(std::clamp(6.4e7 / task_cost, 1.0, 64.0));
}

}  // namespace maskfuse::cpu
