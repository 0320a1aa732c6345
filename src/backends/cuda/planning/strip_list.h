// Lays a grid of tiles over a plan, on the host. The cost follows the runs, not the tiles.
#pragma once

#include <vector>

#include "backends/cuda/planning/strips.h"
#include "plan/plan.h"

namespace maskfuse::cuda {

struct StripList {
  std::vector<StripIndex> index;
  std::vector<TileRun> runs;
  Slices slices;
  int32_t blocks = 0;

  Strips view() const { return {index.data(), runs.data(), slices, blocks}; }
};

/// For each block of queries, the blocks of keys that it visits.
StripList strips_by_query(const Plan& plan, const Tiling& tiling);

/// For each block of keys, the blocks of queries that visit it.
StripList strips_by_key(const Plan& plan, const Tiling& tiling, const StripList& by_query);

/// For each slice, the bits of the keys that some row sees, in whole tiles.
std::vector<Word> seen_keys(const Plan& plan, const Tiling& tiling);

}  // namespace maskfuse::cuda
