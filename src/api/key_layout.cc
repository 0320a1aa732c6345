#include "api/key_layout.h"

#include <algorithm>

#include "core/checks.h"
#include "core/text.h"
#include "plan/cover.h"

namespace maskfuse {
namespace {

using Kind = KeyStore::Kind;

ConstView checked_table(std::string_view call, std::string_view name, const ConstView& table,
                        const Problem& problem) {
  if (table.dtype != DType::kInt32 && table.dtype != DType::kInt64)
    fail<TypeError>(call, ": ", name, " has dtype ", table.dtype, "; it must be int32 or int64");
  Argument(call, name, table).is_on(problem.q.device);
  return table;
}

/// Gives the keys that a row of the table has room for.
int64_t take_pages(std::string_view call, const ConstView& pages, Problem& problem) {
  Argument(call, "pages", pages)
      .has_rank(2, 2, "2-D, [B, N]")
      .has_shape({problem.batch, pages.shape[1]}, "[B, N]");
  KeyStore& store = problem.store;
  store.kind = Kind::kPaged;
  store.table = checked_table(call, "pages", pages, problem);
  if (pages.shape[1] > 1 && store.slab_rows % kKeyGroup != 0) {
    fail(call, ": k has pages of ", store.slab_rows, " keys; that must be a multiple of ",
         kKeyGroup, ". The layout is [pages, Hkv, keys, D]");
  }
  int64_t room = 0;
  return __builtin_mul_overflow(pages.shape[1], store.slab_rows, &room) ? INT64_MAX : room;
}

void take_starts(std::string_view call, const ConstView& starts, Problem& problem) {
  Argument(call, "starts", starts).has_shape({problem.batch}, "[B]");
  KeyStore& store = problem.store;
  store.kind = Kind::kPacked;
  store.table = checked_table(call, "starts", starts, problem);
  if (store.slabs != 1)
    fail(call, ": k has shape ", shape_text(problem.k), "; with starts it must be [1, Hkv, N, D]");
  for (int64_t b = 0; b < problem.batch && starts.device.is_host(); ++b) {
    if (store.entry(b) >= 0 && store.entry(b) <= store.slab_rows) continue;
    fail(call, ": starts[", b, "] is ", store.entry(b), "; it must be from 0 to ", store.slab_rows);
  }
}

/// The first of keys begin … end − 1 that lies outside the arrays, or else `end`.
int64_t first_missing(const KeyStore& store, int64_t sample, int64_t begin, int64_t end) {
  while (begin < end) {
    const KeyPlace place = store.place(sample, begin);
    if (!store.holds(place)) return begin;
    begin += store.slab_rows - place.row;
  }
  return end;
}

[[noreturn]] void refuse_key(std::string_view call, const KeyStore& store, int64_t sample,
                             int64_t key) {
  if (store.kind == Kind::kPacked) {
    fail(call, ": starts[", sample, "] is ", store.entry(sample), " and the mask shows key ", key,
         " of that sample; their sum must be below k's length, ", store.slab_rows);
  }
  fail(call, ": pages[", sample, ", ", key / store.slab_rows, "] is ",
       store.place(sample, key).slab, " and the mask shows a key in it; it must be from 0 to ",
       store.slabs - 1);
}

}  // namespace

void take_layout(std::string_view call, const KeyLayout& layout, Problem& problem) {
  problem.store = {.slabs = problem.k.shape[0], .slab_rows = problem.k.shape[2]};
  if (layout.pages && layout.starts) fail(call, ": got both pages and starts; give one at most");
  if (layout.starts) take_starts(call, *layout.starts, problem);
  const int64_t room = layout.pages ? take_pages(call, *layout.pages, problem) : problem.k.shape[2];
  problem.keys = layout.length.value_or(room);
  if (problem.keys < 0 || problem.keys > room)
    fail(call, ": the keys' length is ", problem.keys, "; it must be from 0 to ", room);
  if (problem.store.kind == Kind::kStrided)
    problem.store.slab_rows = problem.k.shape[2] = problem.v.shape[2] = problem.keys;
}

void check_visible_keys_are_held(std::string_view call, const Problem& problem) {
  const KeyStore& store = problem.store;
  if (store.kind == Kind::kStrided || problem.q.empty()) return;
  const PlanView plan = problem.plan->view();
  const size_t rows = problem.plan->rows().size() / problem.plan->shape().batch;
  Cover cover;
  for (int64_t b = 0; b < problem.batch; ++b) {
    const auto own = problem.plan->rows().subspan(plan.index(b, 0, 0), rows);
    for (const Span& span : cover.spans(plan, own)) {
      for (int64_t key = first_missing(store, b, span.begin, span.end); key < span.end;
           key = first_missing(store, b, key + 1, span.end)) {
        const Word shown = span.word(plan.pool, static_cast<int32_t>(key / kWordBits));
        if ((shown >> key % kWordBits & 1) != 0) refuse_key(call, store, b, key);
      }
    }
  }
}

}  // namespace maskfuse
