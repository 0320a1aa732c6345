// Tiles of keys or values, wherever the call's store has them.
#pragma once

#include "backends/cuda/sm90/arguments.h"
#include "backends/cuda/sm90/tile.cuh"

namespace maskfuse::cuda::sm90 {

/// `Tile::load` for the keys from `first` on. A page that does not exist reads as zero.
template <class T, int kChannels>
__device__ __forceinline__ void load_keys(Tile<T, kTileKeys, kChannels>& tile,
                                          const CUtensorMap& map, const Call& call,
                                          const RowIndex& first, Barrier& arrived,
                                          CacheHint hint = CacheHint::EVICT_NORMAL) {
  const KeyStore& store = call.store;
  if (store.kind == KeyStore::Kind::kStrided) return tile.load(map, first, arrived, hint);
  const auto within = [](int64_t index, int64_t end) {
    return static_cast<int32_t>(max(min(index, end), int64_t{-kTileKeys}));
  };
#pragma unroll 1
  for (int row = 0; row < kTileKeys; row += keys_per_copy(store)) {
    const int32_t key = first.row + row;
    const KeyPlace place = key < call.keys ? store.place(first.sample, key) : KeyPlace{-1, 0};
    tile.load(map,
              {within(place.slab, store.slabs), first.head, within(place.row, store.slab_rows)},
              arrived, hint, row);
  }
}

}  // namespace maskfuse::cuda::sm90
