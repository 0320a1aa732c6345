// From a plan's spans to the tiles that one block of queries visits.
#pragma once

#include <span>
#include <vector>

#include "cpu/block.h"
#include "plan/cover.h"

namespace maskfuse::cpu {

inline constexpr int kTileKeys = 64;

/// At most kTileKeys keys. Its edges follow the mask to the key, not to a grid.
struct Tile : KeyRange {
  Word lanes;            ///< Those that see any of the keys.
  int64_t first_column;  ///< Negative if they all see all of the keys.
};

class TileList {
 public:
  std::span<const Tile> tiles() const { return tiles_; }

  /// For each key of the tile, the lanes that see it. Null if that is `tile.lanes` for every key.
  const Word* columns(const Tile& tile) const {
    return tile.first_column < 0 ? nullptr : &columns_[tile.first_column];
  }

  /// The lanes that see any key, and the keys from the first tile's to the last's.
  Word lanes() const { return lanes_; }
  KeyRange keys() const {
    return tiles_.empty() ? KeyRange{} : KeyRange{tiles_.front().begin, tiles_.back().end};
  }

  void clear();

  /// Adds keys to the last tile if they keep the same vectors of `width` lanes busy, else starts a
  /// new one. `columns` is as above.
  void append(KeyRange keys, Word lanes, const Word* columns, int width);

 private:
  std::vector<Tile> tiles_;
  std::vector<Word> columns_;
  Word lanes_ = 0;
};

/// Derives tile lists. It remembers some, since most masks are the same for every head.
class Tiler {
 public:
  /// `width` is the number of lanes that are computed or skipped together.
  Tiler(const Problem& problem, int width);

  /// Valid until the next call but one.
  const TileList& tiles(const Block& block, KeyRange keys);

 private:
  struct Entry {
    int64_t first_row = -1;
    int heads = 0;
    int queries = 0;
    KeyRange keys = {};
    TileList list;
  };

  void derive(const Block& block, KeyRange keys, TileList& list);
  void append_partial(std::span<const Row> rows, KeyRange keys, TileList& list) const;

  PlanView plan_;
  int width_;
  Cover cover_;
  std::vector<Entry> entries_;
  size_t last_ = 0;
  bool keeps_all_blocks_;
};

}  // namespace maskfuse::cpu
