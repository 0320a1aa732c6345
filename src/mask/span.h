// The form in which every mask ends up: for each query row, a few sorted, disjoint spans of keys.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace maskfuse {

/// 64 keys: key j is bit j % 64 of word j / 64.
using Word = uint64_t;
inline constexpr int32_t kWordBits = 64;

/// The bits of word `word` that stand for keys begin … end − 1.
MASKFUSE_PORTABLE Word range_word(int32_t begin, int32_t end, int32_t word) {
  const int32_t low = begin - word * kWordBits;
  const int32_t high = end - word * kWordBits;
  if (high <= 0 || low >= kWordBits) return 0;
  const Word from_low = low <= 0 ? ~Word{0} : ~Word{0} << low;
  return high >= kWordBits ? from_low : from_low & ~(~Word{0} << high);
}

/// Keys begin … end − 1: all of them if the span is solid, else those whose bit is set in a pool of
/// words. Spans may share bits, which is how a `keep` array is stored once for all of its rows.
struct Span {
  static constexpr int64_t kSolid = INT64_MIN;

  int32_t begin = 0;
  int32_t end = 0;
  int64_t origin = kSolid;  ///< Word w is pool[origin + w]. Only the span's own words need exist.

  MASKFUSE_PORTABLE bool solid() const { return origin == kSolid; }
  MASKFUSE_PORTABLE int32_t first_word() const { return begin / kWordBits; }
  MASKFUSE_PORTABLE int32_t end_word() const { return (end + kWordBits - 1) / kWordBits; }

  MASKFUSE_PORTABLE Word word(const Word* pool, int32_t index) const {
    const Word range = range_word(begin, end, index);
    return solid() || range == 0 ? range : range & pool[origin + index];
  }

  MASKFUSE_PORTABLE bool shows(const Word* pool, int32_t key) const {
    return (word(pool, key / kWordBits) >> (key % kWordBits) & 1) != 0;
  }

  /// Its part among keys from … to − 1, which may be empty.
  MASKFUSE_PORTABLE Span within(int64_t from, int64_t to) const {
    return {from > begin ? static_cast<int32_t>(from) : begin,
            to < end ? static_cast<int32_t>(to) : end, origin};
  }

  bool operator==(const Span&) const = default;
};

/// A row's place in an array of spans. Equal rows may share one.
struct Row {
  uint32_t first = 0;
  uint32_t count = 0;

  bool operator==(const Row&) const = default;
};

}  // namespace maskfuse
