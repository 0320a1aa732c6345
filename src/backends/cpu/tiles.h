// The tiles that one block of queries visits.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/block.h"

namespace maskfuse::cpu {

inline constexpr int kTileKeys = 96;

/// A few queries take longer tiles, since memory idles between one tile and the next.
inline constexpr int kStreamedTileKeys = 512;

/// How a block's keys are cut.
struct Tiling {
  int width;  ///< The lanes that are computed or skipped together.
  int most_keys = kTileKeys;
};

/// Its edges follow the mask to the key, not to a grid.
struct Tile : Range {
  Word lanes;            ///< Those that see any of the keys.
  int64_t first_column;  ///< Negative if they all see all of the keys.
};

class TileList {
 public:
  /// What a list is derived from: a block's rows of the plan, and some of their keys.
  struct Source {
    int64_t first_row = -1;
    int heads = 0;
    int queries = 0;
    Range keys = {};

    bool operator==(const Source&) const = default;
  };

  const Source& source() const { return source_; }
  std::span<const Tile> tiles() const { return tiles_; }

  /// For each key of the tile, the lanes that see it. Null if that is `tile.lanes` for every key.
  const Word* columns(const Tile& tile) const {
    return tile.first_column < 0 ? nullptr : &columns_[tile.first_column];
  }

  /// The lanes that see any key, and the keys from the first tile's to the last's.
  Word lanes() const { return lanes_; }
  Range keys() const {
    return tiles_.empty() ? Range{} : Range{tiles_.front().begin, tiles_.back().end};
  }

  /// If so, the first tile can set the sums of the block, which then need no zeroing.
  bool first_has_all_vectors(int width) const {
    return lane_range(tiles_.front().lanes, width) == lane_range(lanes_, width);
  }

  size_t bytes() const { return tiles().size_bytes() + std::span(columns_).size_bytes(); }

  /// Empties the list.
  void start(const Source& source);

  /// Adds keys to the last tile if they keep the same vectors of lanes busy, else starts a
  /// new one. `columns` is as above.
  void append(Range keys, Word lanes, const Word* columns, Tiling tiling);

 private:
  Source source_;
  std::vector<Tile> tiles_;
  std::vector<Word> columns_;
  Word lanes_ = 0;
};

/// A block, and the tiles that it is to visit.
struct Visit {
  Block block;
  const TileList* tiles;
};

}  // namespace maskfuse::cpu
