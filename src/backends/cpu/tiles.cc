#include "backends/cpu/tiles.h"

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

}  // namespace maskfuse::cpu
