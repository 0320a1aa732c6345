#pragma once

#include <utility>
#include <vector>

#include "backends/cpu/tiles/partition.h"
#include "core/threads.h"

namespace maskfuse::cpu {

/// Ranks the K/V heads of all samples for the backward pass, longest first.
class HeadOrder {
 public:
  HeadOrder(const Problem& problem, const Partition& partition);

  int64_t size() const { return std::ssize(samples_) * kv_heads_; }
  int64_t first_block(int64_t rank) const {
    return (samples_[rank / kv_heads_].second * kv_heads_ + rank % kv_heads_) * blocks_;
  }
  double block_cost(int64_t rank) const { return samples_[rank / kv_heads_].first; }

  /// Whether they are long enough for a thread to gain by helping with another's.
  bool are_shared() const { return are_shared_; }
  const Sharing& sharing() const { return sharing_; }

 private:
  int64_t kv_heads_;
  int64_t blocks_;                                   // Of each.
  std::vector<std::pair<double, int64_t>> samples_;  // The cost of a block, and the sample.
  Sharing sharing_;
  bool are_shared_ = false;
};

}  // namespace maskfuse::cpu
