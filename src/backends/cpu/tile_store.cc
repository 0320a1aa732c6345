#include "backends/cpu/tile_store.h"

namespace maskfuse::cpu {

std::shared_ptr<const TileStore> TileStore::of(const Problem& problem, Tiling tiling,
                                               int64_t segment_keys) {
  return problem.plan->derived().get<TileStore>(
      {tiling.width, tiling.most_keys, segment_keys, Partition(problem).most_lanes()},
      [&] { return TileStore(problem, tiling, segment_keys); });
}

TileStore::TileStore(const Problem& problem, Tiling tiling, int64_t segment_keys)
    : planned_(problem.plan->shape()),
      by_query_(problem.plan->view().query_stride != 0),
      tiling_(tiling),
      segment_keys_(std::max<int64_t>(segment_keys, 1)),
      segments_(std::max<int64_t>(ceil_div(problem.keys, segment_keys_), 1)),
      query_blocks_(std::min(ceil_div<int64_t>(problem.queries, kBlockLanes),
                             by_query_ ? problem.queries : 2)),
      slots_(planned_.batch * planned_.heads * lists_in_head()) {}

TileStore::~TileStore() {
  for (const TileList* list : slots_) delete list;
}

/// Where all rows are alike, only a last, short block differs from the first.
int64_t TileStore::place_in_head(const Block& block, Range keys) const {
  const int64_t index = block.first_query / kBlockLanes;
  const int64_t distinct = by_query_ ? index : int64_t{index > 0 && block.queries < kBlockLanes};
  return segments_ == 1 ? distinct : distinct * segments_ + keys.begin / segment_keys_;
}

std::atomic<const TileList*>& TileStore::slot(const Block& block, Range keys) const {
  const int64_t sample = planned_.batch > 1 ? block.sample : 0;
  const int64_t head = planned_.heads > 1 ? block.first_head : 0;
  return slots_[(sample * planned_.heads + head) * lists_in_head() + place_in_head(block, keys)];
}

void TileStore::offer(const Block& block, const TileList& list) const {
  const size_t most_bytes = std::max<size_t>(4096, (size_t{1} << 20) / slots_.size());
  auto& place = slot(block, list.source().keys);
  const TileList* held = place.load(std::memory_order_relaxed);
  if (held != nullptr || list.bytes() > most_bytes) return;
  const auto* copy = new TileList(list);
  if (!place.compare_exchange_strong(held, copy, std::memory_order_release)) delete copy;
}

}  // namespace maskfuse::cpu
