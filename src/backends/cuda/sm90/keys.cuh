// Tiles of keys or values, wherever the call's store has them.
#pragma once

#include "backends/cuda/sm90/arguments.h"
#include "backends/cuda/sm90/tile.cuh"

namespace maskfuse::cuda::sm90 {

/// The slab and row of a key in a packed or paged store, in the 32 bits for which a producer has
/// the registers. What the table gets wrong ends up outside the arrays.
__device__ inline RowIndex stored_at(const Call& call, const RowIndex& key) {
  const KeyStore& store = call.store;
  if (key.row >= call.keys) return {-1, key.head, 0};
  const bool paged = store.kind == KeyStore::Kind::kPaged;
  const uint32_t page = paged ? key.row / static_cast<uint32_t>(store.slab_rows) : 0;
  const int64_t entry = store.entry(key.sample, page);
  if (entry != static_cast<int32_t>(entry)) return {-1, key.head, 0};
  const auto number = static_cast<uint32_t>(entry);
  const uint32_t row = key.row + (paged ? -page * static_cast<uint32_t>(store.slab_rows) : number);
  return {paged ? static_cast<int32_t>(number) : 0, key.head, static_cast<int32_t>(row)};
}

/// `Tile::load` for the keys from `first` on. A page that does not exist reads as zero.
template <class T, int kKeys, int kChannels>
__device__ __forceinline__ void load_keys(Tile<T, kKeys, kChannels>& tile, const CUtensorMap& map,
                                          const Call& call, const RowIndex& first, Barrier& arrived,
                                          CacheHint hint = CacheHint::EVICT_NORMAL) {
  if (call.store.kind == KeyStore::Kind::kStrided) return tile.load(map, first, arrived, hint);
#pragma unroll 1
  for (int row = 0; row < kKeys; row += keys_per_copy(call.store, kKeys)) {
    tile.load(map, stored_at(call, {first.sample, first.head, first.row + row}), arrived, hint,
              row);
  }
}

}  // namespace maskfuse::cuda::sm90
