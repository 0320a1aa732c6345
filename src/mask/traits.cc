#include "mask/traits.h"

#include "core/text.h"
#include "mask/arguments.h"
#include "mask/rule.h"
#include "maskfuse/limits.h"

namespace maskfuse {
namespace {

void agree(std::string_view call, std::string_view what, int64_t size, int64_t other) {
  if (size != other) {
    fail(call, ": one mask is for ", what, " ", size, " and another for ", other,
         "; they must agree");
  }
}

void include_axis(std::string_view call, std::string_view what, int64_t& size, int64_t other) {
  if (size == 1) size = other;
  if (other != 1) agree(call, what, size, other);
}

void include_length(std::string_view call, std::string_view what, std::optional<int64_t>& length,
                    std::optional<int64_t> other) {
  if (!length) length = other;
  if (length && other) agree(call, what, *length, *other);
}

void check_size(std::string_view call, const Mask& mask, std::string_view what, int64_t own,
                int64_t wanted) {
  if (own != wanted) {
    fail(call, ": the mask ", mask.repr(), " is for ", what, " ", own, ", but the call has ", what,
         " ", wanted, "; they must agree");
  }
}

}  // namespace

Traits& Traits::with_pattern(int64_t size, int64_t times) {
  telling_keys = std::min(std::min(size, kMaxLength) * std::min(times, kMaxLength), kMaxLength);
  return *this;
}

void Traits::include(std::string_view call, const Traits& operand) {
  include_axis(call, "batch size", batch, operand.batch);
  include_axis(call, "head count", heads, operand.heads);
  include_length(call, "query length", queries, operand.queries);
  include_length(call, "key length", keys, operand.keys);
  for (bool Traits::* flag : std::initializer_list<bool Traits::*>{
           &Traits::by_sample, &Traits::by_head, &Traits::by_query, &Traits::is_live,
           &Traits::uses_default_offset, &Traits::reads_slots, &Traits::reads_positions,
           &Traits::may_pad_right, &Traits::places, &Traits::places_queries, &Traits::selects}) {
    this->*flag |= operand.*flag;
  }
  if (selects && reads_slots) {
    fail(call, ": documents, tree and padding(queries=True) look a query up among the keys, ",
         "where a selection may have left it out; combine the masks first, and then select");
  }
  for (const PerSample& offset : operand.offsets) {
    if (offsets.empty() || (offsets.size() == 1 && offsets[0] != offset)) offsets.push_back(offset);
  }
  if (grid.empty()) grid = operand.grid;
  filled_queries = std::max(filled_queries, operand.filled_queries);
  filled_keys = std::max(filled_keys, operand.filled_keys);
  telling_keys = std::max(telling_keys, operand.telling_keys);
  depth = std::max(depth, operand.depth + 1);
  terms += operand.terms;
}

Traits Traits::over(const Mask& operand) {
  Traits traits = operand.rule().traits();
  ++traits.depth;
  return traits;
}

void check_unambiguous(std::string_view call, const Traits& traits, const MaskShape& shape) {
  if (!traits.is_ambiguous(shape.queries, shape.keys)) return;
  fail(call, ": the mask is ambiguous. With ", shape.queries, " queries, ", shape.keys,
       " keys and padding that may lie on the right, the queries could be the last slots or the ",
       "last real tokens. Say which: mask.at(Lk - Lq), here .at(", shape.keys - shape.queries,
       "), or mask.at(lengths - Lq). Padding with side=\"left\" needs neither");
}

void check_fits(std::string_view call, const Mask& mask, const MaskShape& shape) {
  check_at_least(call, "the batch size", shape.batch, 0);
  check_at_least(call, "the head count", shape.heads, 0);
  check_length(call, "the query length", shape.queries);
  check_length(call, "the key length", shape.keys);
  const Traits& traits = mask.rule().traits();
  if (traits.batch != 1) check_size(call, mask, "batch size", traits.batch, shape.batch);
  if (traits.heads != 1) check_size(call, mask, "head count", traits.heads, shape.heads);
  if (traits.queries) check_size(call, mask, "query length", *traits.queries, shape.queries);
  if (traits.keys) check_size(call, mask, "key length", *traits.keys, shape.keys);
  if (traits.uses_default_offset) check_unambiguous(call, traits, shape);
}

}  // namespace maskfuse
