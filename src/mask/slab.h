// What a rule is told when it is asked for rows.
#pragma once

#include <algorithm>
#include <vector>

#include "mask/bit_pool.h"

namespace maskfuse {

class Standing;

/// Which slots hold a sample's keys. Only in a cache are they not all.
struct Filling {
  int64_t length = 0;
  int64_t newest_rows = 0;    ///< The rows of the last append, padding included,
  int64_t newest_origin = 0;  ///< the slot that its row 0 stands for,
  int64_t newest_first = 0;   ///< and the slot of its first real token.
  bool is_packed = false;     ///< It had no padding, and stands for one of any greater width.

  bool operator==(const Filling&) const = default;
};

/// One sample of a call.
struct Frame {
  Frame(int64_t sample, int64_t queries, int64_t keys)
      : sample(sample), queries(queries), keys(static_cast<int32_t>(keys)), filling{keys} {}

  int64_t sample;
  int64_t queries;  ///< Lq
  int32_t keys;     ///< Lk
  Filling filling;

  /// This sample's entry in a per-sample list.
  template <class T>
  const T& own(const std::vector<T>& values) const {
    return values[values.size() == 1 ? 0 : sample];
  }
};

/// Consecutive query rows of one sample and head, which stand at consecutive keys.
struct Slab : Frame {
  int64_t head;
  int64_t first;  ///< The index i of the first row.
  int64_t rows;
  int64_t offset;
  BitPool& pool;
  const Standing* standing;

  /// The key at which a row stands. To a `PositionalRule` keys are positions, and else slots.
  int64_t place(int64_t row) const { return first + row + offset; }
  bool is_key(int64_t key) const { return key >= 0 && key < keys; }

  /// The solid span of the keys that lie in begin … end − 1.
  Span clip(int64_t begin, int64_t end) const {
    return {static_cast<int32_t>(std::clamp<int64_t>(begin, 0, keys)),
            static_cast<int32_t>(std::clamp<int64_t>(end, 0, keys))};
  }

  /// `count` rows from index `from` on, the first of which stands at `key`.
  Slab part(int64_t from, int64_t count, int64_t key) const {
    return {*this, head, from, count, key - from, pool, standing};
  }
};

}  // namespace maskfuse
