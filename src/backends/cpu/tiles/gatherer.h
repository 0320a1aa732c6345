#pragma once

#include <array>
#include <vector>

#include "backends/cpu/tiles/tiles.h"

namespace maskfuse::cpu {

/// Regroups a block's keys by the vectors of lanes that see them, for masks whose visible keys are
/// scattered: grids, dilation, holes. Keys that all vectors see make tiles for all of them, and the
/// rest are passed on to each half of the lanes, and so on down to single vectors.
class Gatherer {
 public:
  explicit Gatherer(Tiling tiling);

  /// Leaves the list as it is if there is little to gain.
  void regroup(TileList& list);

 private:
  /// Keys in ascending order, with the lanes that see each.
  struct Seen {
    std::vector<int64_t> keys;
    std::vector<Word> columns;

    void clear();
    void add(int64_t key, Word column);
    void add(const Tile& tile);
  };

  /// The first lane of each vector that has any of `lanes`.
  Word vectors(Word lanes) const;
  bool is_wasteful(const TileList& list) const;
  void join_fragments(TileList& list);
  void place(Range lanes, int level, Word live, TileList& list);
  void emit(const Seen& seen, TileList& list) const;

  Tiling tiling_;
  Word first_lanes_;
  std::array<Seen, std::bit_width(unsigned{kBlockLanes})> levels_;
  Seen shared_;
  std::vector<int> ends_;  // Of the runs of tiles that are to be joined.
};

}  // namespace maskfuse::cpu
