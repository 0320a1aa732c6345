// From a plan's spans to the tiles that one block of queries visits.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/tiles/gatherer.h"
#include "backends/cpu/tiles/tile_store.h"
#include "plan/cover.h"

namespace maskfuse::cpu {

/// Derives the tile lists that the store lacks. It remembers the recent ones, which may be too long
/// to store, since most masks are the same for every head. One for each thread.
class Tiler {
 public:
  Tiler(const Problem& problem, const TileStore& store);

  /// Valid until the next call but one.
  Visit visit(const Block& block);

 private:
  void derive(const Block& block, TileList& list);
  void append_partial(std::span<const Row> rows, Range keys, TileList& list) const;

  PlanView plan_;
  int32_t keys_;
  const TileStore& store_;
  Cover cover_;
  Gatherer gatherer_;
  std::vector<TileList> recent_;
  size_t last_ = 0;
};

}  // namespace maskfuse::cpu
