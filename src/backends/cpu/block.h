// Query rows are taken a block at a time. Each row of a block is a "lane": in most kernels it has
// one lane of a vector to itself, so softmax needs no reduction across lanes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/matrix.h"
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

  /// Block `index` of one head, which has `length` queries and shares its K/V head with `group`.
  static Block of_one_head(int64_t sample, int64_t head, int64_t group, int64_t index,
                           int64_t length) {
    const int64_t first = index * kBlockLanes;
    return {sample, head / group,
            head,   first,
            1,      static_cast<int>(std::min<int64_t>(kBlockLanes, length - first))};
  }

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
      : channels_(problem.head_size + problem.value_size),
        queries_(problem.queries),
        kv_heads_(problem.kv_heads),
        group_(problem.group()),
        block_heads_(std::clamp<int64_t>(kBlockLanes / queries_, 1, group_)),
        query_blocks_(ceil_div<int64_t>(queries_, kBlockLanes)),
        per_kv_head_(query_blocks_ * ceil_div(group_, block_heads_)) {}

  int64_t per_kv_head() const { return per_kv_head_; }
  int64_t per_sample() const { return per_kv_head_ * kv_heads_; }
  int most_lanes() const {
    return static_cast<int>(block_heads_ * std::min<int64_t>(queries_, kBlockLanes));
  }

  /// About the multiply-adds of one block's forward pass over `keys` keys.
  double cost(int64_t keys) const {
    constexpr int kLeastLanes = 8;  // Fewer wait for memory.
    constexpr int kSetUpKeys = 24;  // Reading queries and writing results.
    return static_cast<double>(std::max(most_lanes(), kLeastLanes) * (keys + kSetUpKeys) *
                               channels_);
  }

  /// Late queries come first: under a causal mask they are the long ones.
  Block operator[](int64_t index) const {
    const int64_t unit = index / per_kv_head_;
    const int64_t head_in_group = index % per_kv_head_ / query_blocks_ * block_heads_;
    Block block = Block::of_one_head(unit / kv_heads_, unit % kv_heads_ * group_ + head_in_group,
                                     group_, query_blocks_ - 1 - index % query_blocks_, queries_);
    block.heads = static_cast<int>(std::min(block_heads_, group_ - head_in_group));
    return block;
  }

 private:
  int64_t channels_;
  int64_t queries_;
  int64_t kv_heads_;
  int64_t group_;
  int64_t block_heads_;
  int64_t query_blocks_;
  int64_t per_kv_head_;
};

/// Keys or lanes begin … end − 1.
struct Range {
  int32_t begin;
  int32_t end;

  int size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

inline Range all_keys(const Problem& problem) { return {0, static_cast<int32_t>(problem.keys)}; }

/// The lanes from the lowest of a set to its highest, widened to whole vectors of `width`.
inline Range lane_range(Word lanes, int width) {
  return {std::countr_zero(lanes) & -width,
          (static_cast<int>(std::bit_width(lanes)) + width - 1) & -width};
}

}  // namespace maskfuse::cpu
