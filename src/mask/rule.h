// What a kind of mask implements. A new kind is one subclass of Rule, and touches no kernel.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/memo.h"
#include "mask/row_list.h"
#include "maskfuse/mask.h"

namespace maskfuse {

/// What can be said of a mask before the shape of a call is known.
struct Traits : MaskExtents {
  bool uses_default_offset = false;  ///< It reads p where no `at` has set the offset.
  bool may_pad_right = false;
  std::vector<PerSample> offsets;  ///< Distinct `at` offsets in force; two stand for any more.
  int64_t depth = 1;
  int64_t terms = 1;

  /// For a rule that reads p.
  Traits& positional() {
    by_query = uses_default_offset = true;
    return *this;
  }

  /// For a rule that has an argument for each of `samples` samples.
  Traits& per_sample(int64_t samples) {
    batch = samples;
    by_sample = samples != 1;
    return *this;
  }

  Traits& with_keys(int64_t count) {
    keys = count;
    return *this;
  }

  /// Takes in an operand's traits, refusing sizes that disagree.
  void include(std::string_view call, const Traits& operand);
};

/// Consecutive query rows of one sample and head, for a rule to fill in.
struct Slab {
  int64_t sample;
  int64_t head;
  int64_t first;  ///< The index i of the first row.
  int64_t rows;
  int64_t offset;
  int64_t queries;  ///< Lq
  int32_t keys;     ///< Lk
  BitPool& pool;
  int32_t unused = 0;  ///< In a cache, the slots after this sample's last key.

  int64_t position(int64_t row) const { return first + row + offset; }
  bool is_key(int64_t position) const { return position >= 0 && position < keys; }

  /// The solid span of the keys that lie in begin … end − 1.
  Span clip(int64_t begin, int64_t end) const {
    return {static_cast<int32_t>(std::clamp<int64_t>(begin, 0, keys)),
            static_cast<int32_t>(std::clamp<int64_t>(end, 0, keys))};
  }

  /// This sample's entry in a per-sample list.
  template <class T>
  const T& own(const std::vector<T>& values) const {
    return values[values.size() == 1 ? 0 : sample];
  }
};

class Rule {
 public:
  explicit Rule(Traits traits);
  Rule(const Rule&) = delete;
  Rule& operator=(const Rule&) = delete;
  virtual ~Rule() = default;

  /// Writes one row for each of the slab's into `out`, which is empty.
  virtual void emit(const Slab& slab, RowList& out) const = 0;

  /// The expression that builds this mask.
  virtual std::string repr() const = 0;

  /// How tightly `repr` binds, for placing parentheses.
  enum class Precedence : uint8_t { kOr, kAnd, kNot, kCall };
  virtual Precedence precedence() const { return Precedence::kCall; }
  std::string repr_within(Precedence outer) const {
    return precedence() < outer ? "(" + repr() + ")" : repr();
  }

  const Traits& traits() const { return traits_; }
  const Memo& plans() const { return plans_; }

 private:
  Traits traits_;
  Memo plans_;
};

template <class Kind, class... Arguments>
Mask make_mask(Arguments&&... arguments) {
  return Mask(std::make_shared<const Kind>(std::forward<Arguments>(arguments)...));
}

}  // namespace maskfuse
