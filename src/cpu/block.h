// Query rows are taken a block at a time. Each row of a block is a "lane": in most kernels it has
// one lane of a vector to itself, so softmax needs no reduction across lanes.
#pragma once

#include <algorithm>
#include <cstdint>

#include "plan/problem.h"

namespace maskfuse::cpu {

/// A set of lanes fits in a Word.
inline constexpr int kBlockLanes = kWordBits;

/// The same queries of one or more heads that share a K/V head. Lanes go head by head.
struct Block {
  int64_t sample;
  int64_t kv_head;
  int64_t first_head;
  int64_t first_query;
  int heads;
  int queries;

  int lanes() const { return heads * queries; }

  /// Calls visit(head, its first lane) for each head.
  template <class Visit>
  void for_each_head(const Visit& visit) const {
    for (int h = 0; h < heads; ++h) visit(first_head + h, h * queries);
  }

  /// Calls visit(lane, head, query) for each lane.
  template <class Visit>
  void for_each_lane(const Visit& visit) const {
    for_each_head([&](int64_t head, int first_lane) {
      for (int i = 0; i < queries; ++i) visit(first_lane + i, head, first_query + i);
    });
  }
};

/// Numbers the blocks of a problem. It looks at neither the batch size nor the thread count, which
/// is why they cannot change a result's bits.
class Partition {
 public:
  /// A few queries share a block with those of other heads, so that K and V are read once for all.
  explicit Partition(const Problem& problem)
      : queries_(problem.queries),
        kv_heads_(problem.kv_heads),
        group_(problem.group()),
        block_heads_(std::clamp<int64_t>(kBlockLanes / queries_, 1, group_)),
        query_blocks_(ceil_div<int64_t>(queries_, kBlockLanes)),
        per_kv_head_(query_blocks_ * ceil_div(group_, block_heads_)) {}

  int64_t per_kv_head() const { return per_kv_head_; }
  int64_t per_sample() const { return per_kv_head_ * kv_heads_; }
  int64_t query_blocks() const { return query_blocks_; }
  int most_lanes() const {
    return static_cast<int>(block_heads_ * std::min<int64_t>(queries_, kBlockLanes));
  }

  /// Late queries come first: under a causal mask they are the long ones.
  Block operator[](int64_t index) const {
    const int64_t unit = index / per_kv_head_;
    const int64_t head_in_group = index % per_kv_head_ / query_blocks_ * block_heads_;
    const int64_t first_query = (query_blocks_ - 1 - index % query_blocks_) * kBlockLanes;
    return {.sample = unit / kv_heads_,
            .kv_head = unit % kv_heads_,
            .first_head = unit % kv_heads_ * group_ + head_in_group,
            .first_query = first_query,
            .heads = static_cast<int>(std::min(block_heads_, group_ - head_in_group)),
            .queries = static_cast<int>(std::min<int64_t>(kBlockLanes, queries_ - first_query))};
  }

 private:
  int64_t queries_;
  int64_t kv_heads_;
  int64_t group_;
  int64_t block_heads_;
  int64_t query_blocks_;
  int64_t per_kv_head_;
};

/// Keys begin … end − 1.
struct KeyRange {
  int32_t begin;
  int32_t end;

  int size() const { return end - begin; }
  bool operator==(const KeyRange&) const = default;
};

}  // namespace maskfuse::cpu
