#include "backends/cpu/tiles/tile_store.h"

#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {

std::shared_ptr<const TileStore> TileStore::of(const Problem& problem, Tiling tiling, int bundle) {
  return problem.plan->derived().get<TileStore>(
      {tiling.width, tiling.most_keys, most_lanes(problem) * bundle},
      [&] { return TileStore(problem, tiling); });
}

TileStore::TileStore(const Problem& problem, Tiling tiling)
    : planned_(problem.plan->shape()),
      by_query_(problem.plan->view().query_stride != 0),
      tiling_(tiling),
      lists_in_head_(std::min(ceil_div<int64_t>(problem.queries, kBlockLanes),
                              by_query_ ? problem.queries : 2)),
      slots_(planned_.batch * planned_.heads * lists_in_head_) {}

TileStore::~TileStore() {
  for (const TileList* list : slots_) delete list;
}

/// Where all rows are alike, only a last, short block differs from the first.
int64_t TileStore::place_in_head(const Block& block) const {
  return by_query_ ? block.number : int64_t{block.number > 0 && block.queries.count < kBlockLanes};
}

std::atomic<const TileList*>& TileStore::slot(const Block& block) const {
  const int64_t sample = planned_.batch > 1 ? block.sample : 0;
  const int64_t head = planned_.heads > 1 ? block.first_head : 0;
  return slots_[(sample * planned_.heads + head) * lists_in_head_ + place_in_head(block)];
}

void TileStore::offer(const Block& block, const TileList& list) const {
  const size_t most_bytes =
      std::max<size_t>(list.is_gathered() ? 32768 : 4096, (size_t{1} << 20) / slots_.size());
  auto& place = slot(block);
  const TileList* held = place.load(std::memory_order_relaxed);
  if (held != nullptr || list.bytes() > most_bytes) return;
  const auto* copy = new TileList(list);
  if (!place.compare_exchange_strong(held, copy, std::memory_order_release)) delete copy;
}

}  // namespace maskfuse::cpu
