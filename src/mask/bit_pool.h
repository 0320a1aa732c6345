#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <tuple>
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
  std::vector<Word> release() { return std::move(words_); }

  /// A span with fresh words, all zero.
  Span allocate(int32_t begin, int32_t end);
  Word& word(const Span& span, int32_t index) { return words_[span.origin + index]; }

  /// Copies in another pool. Gives what to add to its origins.
  int64_t append(const BitPool& other);

  /// As `append`, but only the first time that it is asked for that pool.
  int64_t import(const BitPool& other);

  /// Marks a pattern whose words exist for keys 0 … keys − 1 as shared.
  void share(int64_t origin, int32_t keys);

  /// `span op other` over the keys of `span`. Both have bits; kNot takes the same origin twice.
  Span apply(BitOp op, const Span& span, int64_t other);

 private:
  Span compute(BitOp op, const Span& span, int64_t other);

  std::vector<Word> words_;
  std::map<const BitPool*, int64_t> imports_;
  std::set<int64_t> shared_;
  int32_t shared_keys_ = 0;
  std::map<std::tuple<BitOp, int64_t, int64_t>, int64_t> shared_results_;
};

}  // namespace maskfuse
