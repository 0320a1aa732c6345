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

void BitPool::show(const Span& span, int32_t begin, int32_t end) {
  for (int32_t w = begin / kWordBits; w * kWordBits < end; ++w)
    word(span, w) |= range_word(begin, end, w);
}

int32_t BitPool::shared_keys(const Span& span) const {
  const auto shared = shared_.find(span.origin);
  return shared != shared_.end() && span.end <= shared->second ? shared->second : 0;
}

Span BitPool::apply(BitOp op, const Span& span, int64_t other) {
  const int32_t keys = std::min(shared_keys(span), shared_keys({span.begin, span.end, other}));
  if (keys == 0) return compute(op, span, other);
  const int64_t origin = remembered(nullptr, {static_cast<int>(op), span.origin, other}, [&] {
    const int64_t result = compute(op, {0, keys, span.origin}, other).origin;
    share(result, keys);
    return result;
  });
  return {span.begin, span.end, origin};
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
