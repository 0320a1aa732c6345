#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backends/cpu/tiles/tiles.h"
#include "plan/problem.h"

namespace maskfuse::cpu {

/// The short tile lists of a plan, which stay with it for later calls. They are the ones that take
/// long to derive beside their tiles' work, and their memory is linear in the rows. Thread-safe.
class TileStore {
 public:
  static std::shared_ptr<const TileStore> of(const Problem& problem, Tiling tiling, int bundle = 1);

  TileStore(const Problem& problem, Tiling tiling);
  TileStore(TileStore&&) = default;
  ~TileStore();

  Tiling tiling() const { return tiling_; }

  /// Numbers the lists of one head that may differ.
  int64_t lists_in_head() const { return lists_in_head_; }
  int64_t place_in_head(const Block& block) const;

  /// Null if there is no such list.
  const TileList* find(const Block& block, const TileList::Source& source) const {
    const TileList* list = slot(block).load(std::memory_order_acquire);
    return list != nullptr && list->source() == source ? list : nullptr;
  }

  /// Stores a copy, if the list is short and the first for its place.
  void offer(const Block& block, const TileList& list) const;

 private:
  std::atomic<const TileList*>& slot(const Block& block) const;

  MaskShape planned_;
  bool by_query_;
  Tiling tiling_;
  int64_t lists_in_head_;
  mutable std::vector<std::atomic<const TileList*>> slots_;
};

}  // namespace maskfuse::cpu
