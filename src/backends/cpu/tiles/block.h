// Query rows are taken a block at a time. Each row of a block is a "lane": in most kernels it has
// one lane of a vector to itself, so softmax needs no reduction across lanes.
#pragma once

#include <bit>
#include <cstdint>

#include "backends/cpu/tiles/indices.h"
#include "mask/span.h"

namespace maskfuse::cpu {

/// A set of lanes fits in a Word.
inline constexpr int kBlockLanes = kWordBits;

/// The same queries of one or more heads. Lanes go head by head.
struct Block {
  int64_t sample;
  int64_t kv_head;
  int64_t first_head;
  int heads;
  int32_t number;  ///< Among the blocks of its heads.
  Indices queries;
  int kv_heads =
      1;  ///< If more, each has all its heads here, and they lie side by side in k and v.

  int lanes() const { return heads * queries.count; }

  /// One head's rows of an array with a row for each query.
  template <class Void>
  BasicRows<Void> rows(const BasicView<Void>& array, int64_t head) const {
    return rows_of(array, sample, head, queries);
  }

  /// Calls visit(head, its first lane) for each head.
  template <class Visit>
  void for_each_head(const Visit& visit) const {
    for (int h = 0; h < heads; ++h) visit(first_head + h, h * queries.count);
  }

  /// Calls visit(lane, head, query) for each lane.
  template <class Visit>
  void for_each_lane(const Visit& visit) const {
    for_each_head([&](int64_t head, int first_lane) {
      for (int i = 0; i < queries.count; ++i) visit(first_lane + i, head, int64_t{queries[i]});
    });
  }
};

/// The queries of block `number` of a head that has `length`.
inline Indices queries_of_block(int64_t number, int64_t length) {
  const int64_t first = number * kBlockLanes;
  return {static_cast<int32_t>(first),
          static_cast<int>(std::min<int64_t>(kBlockLanes, length - first))};
}

/// The lanes from the lowest of a set to its highest, widened to whole vectors of `width`.
inline Range lane_range(Word lanes, int width) {
  return {std::countr_zero(lanes) & -width,
          (static_cast<int>(std::bit_width(lanes)) + width - 1) & -width};
}

inline Word lanes_in(Range range) { return range_word(range.begin, range.end, 0); }

inline bool has_lane(Word lanes, int lane) { return (lanes >> lane & 1) != 0; }

}  // namespace maskfuse::cpu
