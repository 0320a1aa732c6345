// A block with many keys sums them in segments, which threads can share, and joins those in order.
#pragma once

#include "backends/cpu/tiles/partition.h"
#include "backends/cpu/tiles/tiles.h"

namespace maskfuse::cpu {

/// Cuts a block's tiles by the keys that they hold. So the cuts do not depend on the batch, the
/// threads, or the slots that a sample leaves unused.
class Segments {
 public:
  Segments(const Problem& problem, const Partition& partition) {
    constexpr int64_t kWantedTasks = 32;  // For one sample.
    if (partition.per_head() > 1) {
      most_ = ceil_div(kWantedTasks, 2 * problem.heads);
      least_keys_ = 2048;
    } else {
      most_ = ceil_div(kWantedTasks, partition.per_sample());
      least_keys_ = problem.head_size + problem.value_size > 128 ? 512 : 1024;
      if (partition.per_sample() == 1) least_keys_to_halve_ = 512;
    }
  }

  int64_t most() const { return most_; }

  int64_t count(int64_t keys) const {
    return std::clamp<int64_t>(keys / least_keys_, keys > least_keys_to_halve_ ? 2 : 1, most_);
  }

  /// Calls visit(number, tiles) for each segment, of which there are at most `most()`.
  template <class Visit>
  void for_each(const TileList& list, const Visit& visit) const {
    const int64_t segments = count(list.keys());
    if (segments == 1) return visit(0, list.all());
    int64_t keys = 0;
    Range tiles = {0, 0};
    for (int64_t number = 0; tiles.end < list.size(); ++number) {
      tiles.begin = tiles.end;
      do keys += list[tiles.end++].size();
      while (keys * segments < list.keys() * (number + 1));
      visit(number, tiles);
    }
  }

 private:
  int64_t most_;
  int64_t least_keys_;
  int64_t least_keys_to_halve_ = INT64_MAX;
};

}  // namespace maskfuse::cpu
