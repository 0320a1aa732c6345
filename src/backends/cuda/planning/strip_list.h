// Lays a grid of tiles over a plan, on the host. The cost follows the runs, not the tiles.
#pragma once

#include <span>
#include <vector>

#include "backends/cuda/planning/strips.h"
#include "plan/outline.h"
#include "plan/plan.h"

namespace maskfuse::cuda {

struct StripList {
  std::vector<StripIndex> index;
  std::vector<TileRun> runs;
  std::vector<Corner> corners;  ///< As in `Schedule`.
  Slices slices;
  int32_t blocks = 0;

  /// With room for `blocks` strips in each slice of a plan of this shape.
  StripList(const MaskShape& shape, int64_t blocks);

  Strips view() const { return {index.data(), runs.data(), slices, blocks}; }

  /// How many are visited, in all.
  int64_t tiles() const;

  /// Starts the next strip, or repeats the last one. Gives whether there is a new one to fill.
  bool begin_strip(bool repeats);

  /// Adds `visited` to it, with those of `full` that begin before its end. Both come in ascending
  /// order, and tiles that the strip has already are left out.
  void add(const TileRun& visited, std::span<const TileRun> full);

 private:
  void extend(TileRun run);
};

/// The tiles of `size` keys that hold some of begin … end − 1, and those that hold no others.
inline TileRun touched_tiles(int32_t begin, int32_t end, int32_t size) {
  return {begin / size, ceil_div(end, size), true};
}
inline TileRun filled_tiles(int32_t begin, int32_t end, int32_t size) {
  return {ceil_div(begin, size), end / size, false};
}

/// For each block of queries, the blocks of keys that it visits.
StripList strips_by_query(const Plan& plan, const Tiling& tiling);
StripList strips_by_query(const Outline& outline, const Tiling& tiling);

/// For each block of keys, the blocks of queries that visit it.
StripList strips_by_key(const MaskShape& shape, const Tiling& tiling, const StripList& by_query);

/// For each slice, the bits of the keys that some row sees, in whole tiles.
std::vector<Word> seen_keys(const Plan& plan, const Tiling& tiling);
std::vector<Word> seen_keys(const Outline& outline, const Tiling& tiling);

}  // namespace maskfuse::cuda
