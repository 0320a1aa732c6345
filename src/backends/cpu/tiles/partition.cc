#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {

Partition::Partition(const Problem& problem, int bundle)
    : problem_(problem),
      bundle_(bundle),
      bundles_(problem.kv_heads / bundle),
      group_(problem.group()),
      block_heads_(heads_in_block(problem)),
      query_blocks_(ceil_div<int64_t>(problem.queries, kBlockLanes)),
      per_kv_head_(query_blocks_ * ceil_div(group_, block_heads_)),
      order_(QueryOrder::of(problem)) {}

double Partition::cost(int64_t keys) const {
  constexpr int kLeastLanes = 8;  // Fewer wait for memory.
  constexpr int kSetUpKeys = 24;  // Reading queries and writing results.
  return static_cast<double>(std::max(most_lanes(problem_), kLeastLanes) * bundle_ *
                             (keys + kSetUpKeys) * (problem_.head_size + problem_.value_size));
}

Block Partition::operator[](int64_t index) const {
  const int64_t unit = index / per_kv_head_;
  const int64_t head_in_group = index % per_kv_head_ / query_blocks_ * block_heads_;
  Block block = of_one_head(unit / bundles_, unit % bundles_ * bundle_ * group_ + head_in_group,
                            query_blocks_ - 1 - index % query_blocks_);
  block.heads = static_cast<int>(std::min(block_heads_, group_ - head_in_group)) * bundle_;
  block.kv_heads = bundle_;
  return block;
}

Block Partition::of_one_head(int64_t sample, int64_t head, int64_t number) const {
  Indices queries = queries_of_block(number, problem_.queries);
  if (const int64_t* order = order_ ? order_->queries(sample, head) : nullptr)
    queries = {0, queries.count, order + queries.first};
  return {sample, head / group_, head, 1, static_cast<int32_t>(number), queries};
}

}  // namespace maskfuse::cpu
