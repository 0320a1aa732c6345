#pragma once

#include <cstdint>
#include <span>

#include "core/portable.h"
#include "mask/span.h"

namespace maskfuse {

/// A plan's three arrays, in host or device memory: all that a kernel knows about a mask.
struct PlanView {
  const Row* rows = nullptr;
  const Span* spans = nullptr;
  const Word* pool = nullptr;
  // In rows. A stride is 0 on an axis along which the mask does not vary.
  int64_t sample_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;

  /// For rows that lie in the order [batch, heads, queries].
  static PlanView of(const Row* rows, const Span* spans, const Word* pool, int64_t batch,
                     int64_t heads, int64_t queries) {
    return {rows,
            spans,
            pool,
            batch > 1 ? heads * queries : 0,
            heads > 1 ? queries : 0,
            queries > 1 ? 1 : 0};
  }

  MASKFUSE_PORTABLE int64_t index(int64_t sample, int64_t head, int64_t query) const {
    return sample * sample_stride + head * head_stride + query * query_stride;
  }

  MASKFUSE_PORTABLE Row row(int64_t sample, int64_t head, int64_t query) const {
    return rows[index(sample, head, query)];
  }

  /// Which of keys 64 · index … 64 · index + 63 the row sees.
  MASKFUSE_PORTABLE Word word(Row row, int32_t index) const {
    const int32_t first_key = index * kWordBits;
    const Span* span = spans + row.first;
    const Span* const end = span + row.count;
    for (uint32_t count = row.count; count > 2;) {  // Bisects past spans that end too early.
      const uint32_t half = count / 2;
      if (span[half - 1].end <= first_key) span += half;
      count -= half;
    }
    Word bits = 0;
    for (; span != end && span->begin < first_key + kWordBits; ++span) {
      bits |= span->word(pool, index);
    }
    return bits;
  }

  /// A span with bits may have none set, so a row's count does not say this.
  MASKFUSE_PORTABLE bool sees_any(Row row) const {
    for (const Span* span = spans + row.first; span != spans + row.first + row.count; ++span) {
      for (int32_t w = span->first_word(); w < span->end_word(); ++w) {
        if (span->word(pool, w) != 0) return true;
      }
    }
    return false;
  }

  MASKFUSE_PORTABLE bool sees(Row row, int32_t key) const {
    return (word(row, key / kWordBits) >> (key % kWordBits) & 1) != 0;
  }
};

/// For a plan in host memory.
inline std::span<const Span> spans_of(const PlanView& plan, Row row) {
  return {plan.spans + row.first, row.count};
}

}  // namespace maskfuse
