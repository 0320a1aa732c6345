// From a plan's spans to the tiles that one block of queries visits.
#pragma once

#include <span>
#include <vector>

#include "cpu/block.h"
#include "cpu/prefetcher.h"
#include "plan/cover.h"

namespace maskfuse::cpu {

inline constexpr int kTileKeys = 64;

/// At most kTileKeys keys. Its edges follow the mask to the key, not to a grid.
struct Tile : Range {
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
  Range keys() const {
    return tiles_.empty() ? Range{} : Range{tiles_.front().begin, tiles_.back().end};
  }

  /// If so, the first tile can set the sums of the block, which then need no zeroing.
  bool first_has_all_vectors(int width) const {
    return lane_range(tiles_.front().lanes, width) == lane_range(lanes_, width);
  }

  void clear();

  /// Adds keys to the last tile if they keep the same vectors of `width` lanes busy, else starts a
  /// new one. `columns` is as above.
  void append(Range keys, Word lanes, const Word* columns, int width);

 private:
  std::vector<Tile> tiles_;
  std::vector<Word> columns_;
  Word lanes_ = 0;
};

/// A block, and the tiles that it is to visit.
struct Visit {
  Block block;
  const TileList* tiles;

  /// Queues what the visit reads first: its rows of some arrays, and its first tile of others.
  void prefetch(Prefetcher& prefetcher, std::initializer_list<const ConstView*> by_query,
                std::initializer_list<const ConstView*> by_key) const;
};

/// Derives tile lists. It remembers some, since most masks are the same for every head.
class Tiler {
 public:
  /// `width` is the number of lanes that are computed or skipped together. Each block's keys may
  /// be visited in several `segments`.
  Tiler(const Problem& problem, int width, int64_t segments = 1);

  /// Valid until the next call but one.
  Visit visit(const Block& block, Range keys, int64_t segment = 0);

 private:
  struct Entry {
    int64_t first_row = -1;
    int heads = 0;
    int queries = 0;
    Range keys = {};
    TileList list;
  };

  void derive(const Block& block, Range keys, TileList& list);
  void append_partial(std::span<const Row> rows, Range keys, TileList& list) const;

  PlanView plan_;
  int width_;
  Cover cover_;
  std::vector<Entry> entries_;
  size_t last_ = 0;
  int64_t segments_;
};

}  // namespace maskfuse::cpu
