#pragma once

#include <bit>
#include <vector>

#include "plan/plan.h"

namespace maskfuse {

/// Counts the visible keys of any span of a plan in constant time, as rows may share long ones.
class KeyCounter {
 public:
  explicit KeyCounter(const Plan& plan) : pool_(plan.pool().data()) {
    bits_before_.reserve(plan.pool().size() + 1);
    for (const Word word : plan.pool())
      bits_before_.push_back(bits_before_.back() + std::popcount(word));
  }

  int64_t operator()(const Span& span) const {
    if (span.solid()) return span.end - span.begin;
    const int32_t first = span.first_word();
    const int32_t last = span.end_word() - 1;
    const int64_t head = std::popcount(span.word(pool_, first));
    if (first == last) return head;
    return head + bits_before_[span.origin + last] - bits_before_[span.origin + first + 1] +
           std::popcount(span.word(pool_, last));
  }

 private:
  const Word* pool_;
  std::vector<int64_t> bits_before_ = {0};
};

}  // namespace maskfuse
