#include "cpu/tiles.h"

#include <bit>

namespace maskfuse::cpu {

void TileList::start(const Source& source) {
  source_ = source;
  tiles_.clear();
  columns_.clear();
  lanes_ = 0;
}

void TileList::append(Range keys, Word lanes, const Word* columns, Tiling tiling) {
  lanes_ |= lanes;
  if (tiles_.empty() || tiles_.back().end != keys.begin ||
      keys.end - tiles_.back().begin > tiling.most_keys ||
      lane_range(tiles_.back().lanes, tiling.width) != lane_range(lanes, tiling.width)) {
    tiles_.push_back({{keys.begin, keys.begin}, lanes, -1});
  }
  Tile& tile = tiles_.back();
  if (tile.first_column < 0 && (columns != nullptr || lanes != tile.lanes)) {
    tile.first_column = std::ssize(columns_);
    columns_.insert(columns_.end(), tile.size(), tile.lanes);
  }
  if (columns != nullptr) {
    columns_.insert(columns_.end(), columns, columns + keys.size());
  } else if (tile.first_column >= 0) {
    columns_.insert(columns_.end(), keys.size(), lanes);
  }
  tile.end = keys.end;
  tile.lanes |= lanes;
}

void Visit::prefetch(Prefetcher& prefetcher, std::initializer_list<const ConstView*> by_query,
                     std::initializer_list<const ConstView*> by_key) const {
  if (tiles->lanes() == 0) return;
  const Tile& first = tiles->tiles().front();
  for (const ConstView* array : by_key)
    prefetcher.push(rows_of(*array, block.sample, block.kv_head, first.begin, first.size()));
  Block seeing = block;
  seeing.queries = std::min(block.queries, static_cast<int>(std::bit_width(tiles->lanes())));
  for (const ConstView* array : by_query) prefetcher.push(seeing.first_rows(*array));
}

}  // namespace maskfuse::cpu
