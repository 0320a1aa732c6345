#include "mask/bit_pool.h"

#include "core/text.h"
#include "maskfuse/limits.h"

namespace maskfuse {

void check_plan_bytes(double bytes) {
  if (bytes > static_cast<double>(kMaxPlanBytes)) {
    fail("mask: its plan needs more than the limit of ", kMaxPlanBytes >> 30,
         " GiB; split the batch, or use a mask with fewer intervals in a row");
  }
}

Span BitPool::allocate(int32_t begin, int32_t end) {
  Span span{begin, end};
  span.origin = std::ssize(words_) - span.first_word();
  check_plan_bytes(static_cast<double>(span.origin + span.end_word()) * sizeof(Word));
  words_.resize(span.origin + span.end_word());
  return span;
}

int64_t BitPool::append(const BitPool& other) {
  const int64_t shift = std::ssize(words_);
  check_plan_bytes(static_cast<double>(words_.size() + other.words_.size()) * sizeof(Word));
  words_.insert(words_.end(), other.words_.begin(), other.words_.end());
  return shift;
}

int64_t BitPool::import(const BitPool& other) {
  const auto [entry, is_new] = imports_.try_emplace(&other);
  if (is_new) entry->second = append(other);
  return entry->second;
}

void BitPool::share(int64_t origin, int32_t keys) {
  shared_.insert(origin);
  shared_keys_ = keys;
}

Span BitPool::apply(BitOp op, const Span& span, int64_t other) {
  if (!shared_.contains(span.origin) || !shared_.contains(other)) return compute(op, span, other);
  const auto [result, is_new] = shared_results_.try_emplace({op, span.origin, other});
  if (is_new) {
    result->second = compute(op, {0, shared_keys_, span.origin}, other).origin;
    shared_.insert(result->second);
  }
  return {span.begin, span.end, result->second};
}

Span BitPool::compute(BitOp op, const Span& span, int64_t other) {
  const Span result = allocate(span.begin, span.end);
  for (int32_t w = span.first_word(); w < span.end_word(); ++w) {
    const Word left = words_[span.origin + w];
    const Word right = words_[other + w];
    const Word joined = op == BitOp::kAnd ? left & right : left | right;
    word(result, w) = op == BitOp::kNot ? ~left : joined;
  }
  return result;
}

}  // namespace maskfuse
