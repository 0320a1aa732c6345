#pragma once

#include "backends/cpu/tiles/block.h"
#include "backends/cpu/tiles/query_order.h"

namespace maskfuse::cpu {

/// A few queries share a block with those of other heads, so that K and V are read once for all.
inline int64_t heads_in_block(const Problem& problem) {
  return std::clamp<int64_t>(kBlockLanes / problem.queries, 1, problem.group());
}

inline int most_lanes(const Problem& problem) {
  return static_cast<int>(heads_in_block(problem) *
                          std::min<int64_t>(problem.queries, kBlockLanes));
}

/// Numbers the blocks of a problem. It looks at neither the batch size nor the thread count, which
/// is why they cannot change a result's bits. Its blocks last as long as it does.
class Partition {
 public:
  /// A block takes `bundle` K/V heads, which changes no bit. If several, it has all their queries.
  explicit Partition(const Problem& problem, int bundle = 1);

  int bundle() const { return bundle_; }
  int lanes() const { return most_lanes(problem_) * bundle_; }

  bool reorders() const { return order_ != nullptr; }

  /// Whether a block's number means the same queries in every sample and head.
  bool is_uniform() const { return order_ == nullptr || order_->is_common(); }

  int64_t per_head() const { return query_blocks_; }
  int64_t per_kv_head() const { return per_kv_head_; }
  int64_t per_sample() const { return per_kv_head_ * bundles_; }
  int64_t size() const { return per_sample() * problem_.batch; }

  /// About the multiply-adds of one block's forward pass over `keys` keys.
  double cost(int64_t keys) const;

  /// Late queries come first: under a causal mask they are the long ones.
  Block operator[](int64_t index) const;

  Block of_one_head(int64_t sample, int64_t head, int64_t number) const;

 private:
  const Problem& problem_;
  int bundle_;
  int64_t bundles_;  // In a sample.
  int64_t group_;
  int64_t block_heads_;
  int64_t query_blocks_;
  int64_t per_kv_head_;
  std::shared_ptr<const QueryOrder> order_;
};

}  // namespace maskfuse::cpu
