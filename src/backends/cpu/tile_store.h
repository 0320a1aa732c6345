#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backends/cpu/tiles.h"

namespace maskfuse::cpu {

/// The short tile lists of a plan, which stay with it for later calls. They are the ones that take
/// long to derive beside their tiles' work, and their memory is linear in the rows. Thread-safe.
class TileStore {
 public:
  /// Blocks visit their keys in segments of `segment_keys`.
  static std::shared_ptr<const TileStore> of(const Problem& problem, Tiling tiling,
                                             int64_t segment_keys);
  static std::shared_ptr<const TileStore> of(const Problem& problem, Tiling tiling) {
    return of(problem, tiling, problem.keys);
  }

  TileStore(const Problem& problem, Tiling tiling, int64_t segment_keys);
  TileStore(TileStore&&) = default;
  ~TileStore();

  Tiling tiling() const { return tiling_; }
  int64_t segments() const { return segments_; }

  /// Numbers the lists of one head that may differ.
  int64_t lists_in_head() const { return query_blocks_ * segments_; }
  int64_t place_in_head(const Block& block, Range keys) const;

  /// Null if there is no such list.
  const TileList* find(const Block& block, const TileList::Source& source) const {
    const TileList* list = slot(block, source.keys).load(std::memory_order_acquire);
    return list != nullptr && list->source() == source ? list : nullptr;
  }

  /// Stores a copy, if the list is short and the first for its place.
  void offer(const Block& block, const TileList& list) const;

 private:
  std::atomic<const TileList*>& slot(const Block& block, Range keys) const;

  MaskShape planned_;
  bool by_query_;
  Tiling tiling_;
  int64_t segment_keys_;
  int64_t segments_;
  int64_t query_blocks_;
  mutable std::vector<std::atomic<const TileList*>> slots_;
};

}  // namespace maskfuse::cpu
