#include "backends/cpu/tiles/tiles.h"

#include <functional>
#include <numeric>

namespace maskfuse::cpu {

size_t TileList::bytes() const {
  return std::span(tiles_).size_bytes() + std::span(listed_).size_bytes() +
         std::span(columns_).size_bytes();
}

void TileList::start(const Source& source) {
  source_ = source;
  tiles_.clear();
  listed_.clear();
  columns_.clear();
  lanes_ = 0;
  keys_ = 0;
}

void TileList::append(Range keys, Word lanes, const Word* columns, Tiling tiling) {
  lanes_ |= lanes;
  keys_ += keys.size();
  if (!reaches(keys.begin) || tiles_.back().count + keys.size() > tiling.most_keys ||
      lane_range(tiles_.back().lanes, tiling.width) != lane_range(lanes, tiling.width)) {
    tiles_.push_back({keys.begin, 0, false, lanes, -1});
  }
  Stored& tile = tiles_.back();
  if (tile.first_column < 0 && (columns != nullptr || lanes != tile.lanes)) {
    tile.first_column = std::ssize(columns_);
    columns_.insert(columns_.end(), tile.count, tile.lanes);
  }
  if (columns != nullptr) {
    columns_.insert(columns_.end(), columns, columns + keys.size());
  } else if (tile.first_column >= 0) {
    columns_.insert(columns_.end(), keys.size(), lanes);
  }
  tile.count = static_cast<int16_t>(tile.count + keys.size());
  tile.lanes |= lanes;
}

void TileList::gather(std::span<const int64_t> keys, std::span<const Word> columns) {
  const Word lanes = std::reduce(columns.begin(), columns.end(), Word{0}, std::bit_or());
  const bool is_listed = keys.back() - keys.front() >= std::ssize(keys);
  const bool is_uniform = std::ranges::count(columns, lanes) == std::ssize(columns);
  tiles_.push_back({static_cast<int32_t>(is_listed ? std::ssize(listed_) : keys.front()),
                    static_cast<int16_t>(keys.size()), is_listed, lanes,
                    is_uniform ? -1 : std::ssize(columns_)});
  if (is_listed) listed_.insert(listed_.end(), keys.begin(), keys.end());
  if (!is_uniform) columns_.insert(columns_.end(), columns.begin(), columns.end());
  lanes_ |= lanes;
  keys_ += std::ssize(keys);
}

}  // namespace maskfuse::cpu
