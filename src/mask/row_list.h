#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "mask/bit_pool.h"
#include "mask/span.h"

namespace maskfuse {

/// A row with this many intervals or fewer is never turned into bits.
inline constexpr int64_t kFewIntervals = 4;

/// Rows of spans, written one after another: `add` from left to right, then `end_row`.
class RowList {
 public:
  void reserve(int64_t rows) {
    rows_.reserve(rows);
    spans_.reserve(rows);
  }

  /// Empty spans are dropped, and touching ones are joined.
  void add(const Span& span) {
    if (span.begin >= span.end) return;
    if (spans_.size() > open_ && spans_.back().end == span.begin &&
        spans_.back().origin == span.origin) {
      spans_.back().end = span.end;
    } else {
      spans_.push_back(span);
    }
  }

  /// Adds the set bits of a whole row: as solid spans if they are few, else as one span with bits,
  /// which `all_words` stores in full so that it can be shared.
  void add_bits(std::span<const Word> bits, BitPool& pool, bool all_words = false);

  void end_row() {
    rows_.push_back({open_, static_cast<uint32_t>(spans_.size()) - open_});
    open_ = static_cast<uint32_t>(spans_.size());
  }

  /// Ends a row, turning its spans into one with bits where that is smaller.
  void end_scattered_row(BitPool& pool);

  /// Adds the last row again, `times` over, at no cost in spans.
  void repeat_row(int64_t times = 1) {
    const Row last = rows_.back();
    if (times == 1) return rows_.push_back(last);
    rows_.resize(rows_.size() + times);  // GCC's `insert` stalls on every element.
    std::fill(rows_.end() - times, rows_.end(), last);
  }

  /// Adds the rows of a list whose bits lie `shift` words further on in this list's pool.
  void append(const RowList& other, int64_t shift = 0);

  void clear();

  int64_t size() const { return std::ssize(rows_); }
  std::span<const Span> operator[](int64_t row) const {
    return {spans_.data() + rows_[row].first, rows_[row].count};
  }
  bool repeats(int64_t row) const { return row > 0 && rows_[row] == rows_[row - 1]; }

  const std::vector<Row>& rows() const { return rows_; }
  const std::vector<Span>& spans() const { return spans_; }
  int64_t bytes() const {
    return size() * int64_t{sizeof(Row)} + std::ssize(spans_) * int64_t{sizeof(Span)};
  }

 private:
  std::vector<Row> rows_;
  std::vector<Span> spans_;
  uint32_t open_ = 0;  // The first span of the row being written.
};

/// The keys that the spans reach over, whether their bits are set or not.
inline int64_t spanned_keys(std::span<const Span> spans) {
  int64_t keys = 0;
  for (const Span& span : spans) keys += span.end - span.begin;
  return keys;
}

/// Calls visit(begin, end) for each interval of visible keys in `span`, from left to right.
template <class Visit>
void for_each_interval(const Span& span, const Word* pool, const Visit& visit) {
  if (span.solid()) return visit(span.begin, span.end);
  int32_t begin = 0;
  Word carry = 0;
  for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
    const Word bits = span.word(pool, w);
    for (Word edges = bits ^ (bits << 1 | carry); edges != 0; edges &= edges - 1) {
      const int bit = std::countr_zero(edges);
      if ((bits >> bit & 1) != 0) {
        begin = w * kWordBits + bit;
      } else {
        visit(begin, w * kWordBits + bit);
      }
    }
    carry = bits >> (kWordBits - 1);
  }
  if (carry != 0) visit(begin, span.end);
}

}  // namespace maskfuse
