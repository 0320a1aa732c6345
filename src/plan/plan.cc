#include "plan/plan.h"

#include "core/text.h"
#include "core/threads.h"
#include "mask/arguments.h"
#include "mask/rule.h"

namespace maskfuse {
namespace {

// Rules are asked for this many rows at a time, so that their scratch lists stay in cache.
constexpr int64_t kSlabRows = 512;

void check_size(std::string_view call, const Mask& mask, std::string_view what, int64_t own,
                int64_t wanted) {
  if (own != wanted) {
    fail(call, ": the mask ", mask.repr(), " is for ", what, " ", own, ", but the call has ", what,
         " ", wanted, "; they must agree");
  }
}

void check_default_offset(std::string_view call, const Traits& traits, const MaskShape& shape) {
  if (!traits.may_pad_right || shape.queries == shape.keys) return;
  if (shape.queries == 0 || shape.keys == 0) return;
  fail(call, ": the mask is ambiguous. With ", shape.queries, " queries, ", shape.keys,
       " keys and padding that may lie on the right, the queries could be the last slots or the ",
       "last real tokens. Say which: mask.at(Lk - Lq), here .at(", shape.keys - shape.queries,
       "), or mask.at(lengths - Lq). Padding with side=\"left\" needs neither");
}

}  // namespace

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
  if (traits.uses_default_offset) check_default_offset(call, traits, shape);
}

std::shared_ptr<const Plan> Plan::of(std::string_view call, const Mask& mask,
                                     const MaskShape& shape) {
  check_fits(call, mask, shape);
  const Rule& rule = mask.rule();
  const MaskShape planned = {
      rule.traits().by_sample ? shape.batch : std::min<int64_t>(shape.batch, 1),
      rule.traits().by_head ? shape.heads : std::min<int64_t>(shape.heads, 1), shape.queries,
      shape.keys};
  return rule.plans().get<Plan>({planned.batch, planned.heads, planned.queries, planned.keys},
                                [&] { return Plan(rule, planned); });
}

Plan::Plan(const Rule& rule, const MaskShape& shape)
    : shape_(shape),
      rows_per_head_(rule.traits().by_query ? shape.queries : std::min<int64_t>(shape.queries, 1)) {
  if (rows_per_head_ == 0 || shape.heads == 0) return;
  check_plan_bytes(static_cast<double>(shape.batch) * static_cast<double>(shape.heads) *
                   static_cast<double>(rows_per_head_) * (sizeof(Row) + sizeof(Span)));
  rows_.reserve(shape.batch * shape.heads * rows_per_head_);
  BitPool pool;
  RowList slab_rows;
  slab_rows.reserve(std::min(kSlabRows, rows_per_head_));
  InterruptPoll poll;
  for (int64_t slice = 0; slice < shape.batch * shape.heads; ++slice) {
    for (int64_t first = 0; first < rows_per_head_; first += kSlabRows) {
      slab_rows.clear();
      rule.emit({.sample = slice / shape.heads,
                 .head = slice % shape.heads,
                 .first = first,
                 .rows = std::min(kSlabRows, rows_per_head_ - first),
                 .offset = shape.keys - shape.queries,
                 .queries = shape.queries,
                 .keys = static_cast<int32_t>(shape.keys),
                 .pool = pool},
                slab_rows);
      rows_.append(slab_rows);
      measure(slab_rows);
      poll();
    }
  }
  pool_ = pool.release();
}

void Plan::measure(const RowList& rows) {
  int64_t keys = 0;
  for (int64_t row = 0; row < rows.size(); ++row) {
    if (!rows.repeats(row)) keys = spanned_keys(rows[row]);
    widest_row_ = std::max(widest_row_, keys);
    spanned_keys_ += keys;
  }
}

PlanView Plan::view() const {
  return {.rows = rows().data(),
          .spans = spans().data(),
          .pool = pool_.data(),
          .sample_stride = shape_.batch > 1 ? shape_.heads * rows_per_head_ : 0,
          .head_stride = shape_.heads > 1 ? rows_per_head_ : 0,
          .query_stride = rows_per_head_ > 1 ? 1 : 0};
}

PerSample query_offsets(std::string_view call, const Mask& mask, const MaskShape& shape) {
  const Traits& traits = mask.rule().traits();
  const int64_t fallback = shape.keys - shape.queries;
  if (traits.offsets.empty()) {
    check_default_offset(call, traits, shape);
    return {fallback};
  }
  const PerSample& offsets = traits.offsets.front();
  const bool is_fallback = std::ranges::count(offsets, fallback) == std::ssize(offsets);
  if (traits.offsets.size() > 1 || (traits.uses_default_offset && !is_fallback)) {
    fail(call, ": alibi needs one position for each query, but parts of the mask ", mask.repr(),
         " have different offsets; put a single .at(...) around the whole mask");
  }
  return offsets;
}

}  // namespace maskfuse
