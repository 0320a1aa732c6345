// The tiles that one block of queries visits.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/tiles/block.h"

namespace maskfuse::cpu {

inline constexpr int kTileKeys = 96;

/// A few queries take longer tiles, since memory idles between one tile and the next.
inline constexpr int kStreamedTileKeys = 512;

/// How a block's keys are cut.
struct Tiling {
  int width;  ///< The lanes that are computed or skipped together.
  int most_keys = kTileKeys;
};

/// Some keys, for some lanes. Its edges follow the mask to the key, not to a grid.
struct Tile {
  Indices keys;         ///< In ascending order.
  Word lanes;           ///< Those that see any of the keys here.
  const Word* columns;  ///< For each key, the lanes that see it. Null if that is always `lanes`.

  int size() const { return keys.count; }
  Word column(int key) const { return columns == nullptr ? lanes : columns[key]; }

  /// The part with keys in `range`, which may be empty.
  Tile within(Range range) const {
    const Range part = {keys.count_below(range.begin), keys.count_below(range.end)};
    return {keys.slice(part), lanes, columns == nullptr ? nullptr : columns + part.begin};
  }
};

/// Each visible pair of a block is in one tile.
class TileList {
 public:
  /// What a list is derived from: a block's rows of the plan.
  struct Source {
    int64_t first_row = -1;
    int heads = 0;
    int queries = 0;

    bool operator==(const Source&) const = default;
  };

  const Source& source() const { return source_; }
  int size() const { return static_cast<int>(tiles_.size()); }
  Range all() const { return {0, size()}; }

  Tile operator[](int index) const {
    const Stored& tile = tiles_[index];
    return {tile.is_listed ? Indices{0, tile.count, &listed_[tile.first]}
                           : Indices{tile.first, tile.count},
            tile.lanes, tile.first_column < 0 ? nullptr : &columns_[tile.first_column]};
  }

  /// The lanes that see any key.
  Word lanes() const { return lanes_; }

  /// The sum of the tiles' sizes.
  int64_t keys() const { return keys_; }

  /// If so, that tile can set the sums of the block, which then need no zeroing.
  bool has_all_vectors(int tile, int width) const {
    return lane_range(tiles_[tile].lanes, width) == lane_range(lanes_, width);
  }

  /// Whether the last tile ends just before this key.
  bool reaches(int32_t key) const {
    return !tiles_.empty() && tiles_.back().first + tiles_.back().count == key;
  }

  bool is_gathered() const { return !listed_.empty(); }
  size_t bytes() const;

  /// Empties the list.
  void start(const Source& source);

  /// Adds keys to the last tile if they keep the same vectors of lanes busy, else starts a
  /// new one. `columns` is as in Tile.
  void append(Range keys, Word lanes, const Word* columns, Tiling tiling);

  /// Adds a tile of any keys. A list is built by this or by `append`, not by both.
  void gather(std::span<const int64_t> keys, std::span<const Word> columns);

 private:
  struct Stored {
    int32_t first;  // A key, or a place in `listed_`.
    int16_t count;
    bool is_listed;
    Word lanes;
    int64_t first_column;  // Negative for none.
  };

  Source source_;
  std::vector<Stored> tiles_;
  std::vector<int64_t> listed_;
  std::vector<Word> columns_;
  Word lanes_ = 0;
  int64_t keys_ = 0;
};

/// A block, and the tiles that it is to visit.
struct Visit {
  Block block;
  const TileList* tiles;
};

}  // namespace maskfuse::cpu
