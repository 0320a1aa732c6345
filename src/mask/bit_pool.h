#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "mask/span.h"

namespace maskfuse {

enum class BitOp : uint8_t { kAnd, kOr, kNot };

/// Refuses a plan, or part of one, that would pass kMaxPlanBytes.
void check_plan_bytes(double bytes);

/// The words behind spans that are not solid.
///
/// A pattern that covers all keys and serves many rows is marked as shared. Operations between
/// shared patterns are done once, not once a row, which keeps masks with `keep` arrays O(L).
class BitPool {
 public:
  const std::vector<Word>& words() const { return words_; }
  std::vector<Word> release() && { return std::move(words_); }

  /// A span with fresh words, all zero.
  Span allocate(int32_t begin, int32_t end);
  Word& word(const Span& span, int32_t index) { return words_[span.origin + index]; }

  /// Sets the bits of keys begin … end − 1, which lie in the span.
  void show(const Span& span, int32_t begin, int32_t end);

  /// Copies in another pool. Gives what to add to its origins.
  int64_t append(const BitPool& other);

  /// What `make()` gave when it was first asked for this owner and variant.
  template <class Make>
  int64_t remembered(const void* owner, const std::array<int64_t, 4>& variant, const Make& make) {
    const auto found = remembered_.find({owner, variant});
    if (found != remembered_.end()) return found->second;
    const int64_t made = make();
    return remembered_[{owner, variant}] = made;
  }

  /// As `append`, but only the first time that it is asked for that pool.
  int64_t import(const BitPool& other) {
    return remembered(&other, {}, [&] { return append(other); });
  }

  /// Marks a pattern whose words exist for keys 0 … keys − 1 as shared.
  void share(int64_t origin, int32_t keys) { shared_[origin] = keys; }

  /// The keys of the shared pattern that the span is a part of, or 0.
  int32_t shared_keys(const Span& span) const;

  /// `span op other` over the keys of `span`. Both have bits; kNot takes the same origin twice.
  Span apply(BitOp op, const Span& span, int64_t other);

 private:
  Span compute(BitOp op, const Span& span, int64_t other);

  std::vector<Word> words_;
  std::map<std::pair<const void*, std::array<int64_t, 4>>, int64_t> remembered_;
  std::map<int64_t, int32_t> shared_;
};

}  // namespace maskfuse
