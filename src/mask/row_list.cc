#include "mask/row_list.h"

#include <algorithm>

namespace maskfuse {
namespace {

bool has_few_intervals(std::span<const Word> bits) {
  int64_t intervals = 0;
  Word carry = 0;
  for (const Word word : bits) {
    for (Word starts = word & ~(word << 1 | carry); starts != 0; starts &= starts - 1) {
      if (++intervals > kFewIntervals) return false;
    }
    carry = word >> (kWordBits - 1);
  }
  return true;
}

}  // namespace

void RowList::add_bits(std::span<const Word> bits, BitPool& pool, bool all_words) {
  const Span whole{0, static_cast<int32_t>(bits.size()) * kWordBits, 0};
  if (has_few_intervals(bits)) {
    return for_each_interval(whole, bits.data(),
                             [&](int32_t begin, int32_t end) { add({begin, end}); });
  }
  int32_t first = 0;
  int32_t last = whole.end_word() - 1;
  while (bits[first] == 0) ++first;
  while (bits[last] == 0) --last;
  const int32_t begin = first * kWordBits + std::countr_zero(bits[first]);
  const int32_t end = (last + 1) * kWordBits - std::countl_zero(bits[last]);

  const Span stored = all_words ? pool.allocate(0, whole.end) : pool.allocate(begin, end);
  std::copy(&bits[first], &bits[last] + 1, &pool.word(stored, first));
  add({begin, end, stored.origin});
}

void RowList::end_scattered_row(BitPool& pool) {
  const std::span<const Span> row = std::span(spans_).subspan(open_);
  if (std::ssize(row) > kFewIntervals &&
      row.size_bytes() > (row.back().end_word() - row.front().first_word()) * sizeof(Word)) {
    const Span packed = pool.allocate(row.front().begin, row.back().end);
    for (const Span& span : row) {
      for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
        pool.word(packed, w) |= span.word(pool.words().data(), w);
      }
    }
    spans_.resize(open_);
    add(packed);
  }
  end_row();
  check_plan_bytes(static_cast<double>(bytes()));
}

void RowList::append(const RowList& other, int64_t shift) {
  check_plan_bytes(static_cast<double>(bytes() + other.bytes()));
  for (const Row row : other.rows_) rows_.push_back({row.first + open_, row.count});
  spans_.insert(spans_.end(), other.spans_.begin(), other.spans_.end());
  for (size_t i = open_; shift != 0 && i < spans_.size(); ++i) {
    if (!spans_[i].solid()) spans_[i].origin += shift;
  }
  open_ = static_cast<uint32_t>(spans_.size());
}

void RowList::clear() {
  rows_.clear();
  spans_.clear();
  open_ = 0;
}

}  // namespace maskfuse
