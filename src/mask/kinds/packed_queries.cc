// Documents whose queries are packed apart from their keys, as in chunked prefill.
#include <numeric>

#include "core/text.h"
#include "mask/arguments.h"
#include "mask/standing.h"

namespace maskfuse {
namespace {

using Rows = std::vector<std::vector<int64_t>>;

Rows running_totals(std::string_view name, Rows rows) {
  for (auto& row : rows) {
    check_lengths("documents", name, row);
    row.insert(row.begin(), 0);
    std::partial_sum(row.begin(), row.end(), row.begin());
    check_length("documents", concat("the sum of ", name), row.back());
  }
  return rows;
}

class PackedQueries final : public Rule {
 public:
  /// Each has a row for each sample, or one for all: where the documents start, and the last ends.
  PackedQueries(Rows keys, Rows queries)
      : Rule(packed_traits(keys, queries)), keys_(std::move(keys)), queries_(std::move(queries)) {
    for (int64_t sample = 0; sample < traits().batch; ++sample) {
      const Frame frame(sample, 0, 0);
      if (frame.own(keys_).size() != frame.own(queries_).size()) {
        fail("documents: the keys of sample ", sample, " are in ", frame.own(keys_).size() - 1,
             " documents and its queries in ", frame.own(queries_).size() - 1,
             "; they must agree. A document may have length 0");
      }
    }
  }

  void place(const Frame& frame, Standing& standing) const override {
    const auto& keys = frame.own(keys_);
    const auto& queries = frame.own(queries_);
    check_documents_fit("key", keys.back(), frame.keys);
    check_documents_fit("query", queries.back(), frame.queries);
    IndexMap slots;
    for (size_t n = 1; n < keys.size(); ++n) {
      const int64_t count = queries[n] - queries[n - 1];
      slots.add(keys[n] - count, count);
    }
    const int64_t rest = frame.queries - queries.back();
    slots.add(frame.keys - rest, rest);
    standing.query_places.propose(std::move(slots));
  }

  void emit(const Slab& slab, RowList& out) const override {
    const auto& keys = slab.own(keys_);
    const auto& queries = slab.own(queries_);
    for (int64_t i = slab.first, end = i + slab.rows; i < end;) {
      const size_t n = std::ranges::upper_bound(queries, i) - queries.begin();
      const int64_t stop = n < queries.size() ? std::min(queries[n], end) : end;
      if (n < queries.size()) out.add(slab.clip(keys[n - 1], keys[n]));
      out.end_row();
      out.repeat_row(stop - i - 1);
      i = stop;
    }
  }

  bool outline(const Slab& slab, Bands& out) const override {
    const auto& keys = slab.own(keys_);
    const auto& queries = slab.own(queries_);
    for (size_t n = std::ranges::upper_bound(queries, slab.first) - queries.begin();
         n < queries.size() && queries[n - 1] < slab.first + slab.rows; ++n) {
      out.add(slab, queries[n - 1], queries[n], slab.clip(keys[n - 1], keys[n]));
    }
    return true;
  }

  void write(Writer& out) const override {
    out("packed_queries", lengths_between("", keys_), lengths_between("", queries_));
  }

  std::string repr() const override {
    return concat("documents(cu_seqlens=", rows_text(keys_), ", cu_seqlens_q=", rows_text(queries_),
                  ")");
  }

 private:
  static Traits packed_traits(const Rows& keys, const Rows& queries) {
    Traits traits = Traits().per_sample(std::ssize(keys));
    traits.include("documents", Traits().per_sample(std::ssize(queries)));
    traits.depth = traits.terms = 1;
    traits.by_query = traits.places = traits.places_queries = true;
    for (const auto& row : keys) traits.filled_keys = std::max(traits.filled_keys, row.back());
    for (const auto& row : queries)
      traits.filled_queries = std::max(traits.filled_queries, row.back());
    return traits;
  }

  Rows keys_;
  Rows queries_;
};

}  // namespace

Mask documents_from_lengths(const Rows& lengths, const Rows& query_lengths) {
  return make_mask<PackedQueries>(running_totals("lengths", lengths),
                                  running_totals("lengths_q", query_lengths));
}

Mask documents_from_cu_seqlens(const Rows& cu_seqlens, const Rows& query_cu_seqlens) {
  return documents_from_lengths(lengths_between("cu_seqlens", cu_seqlens),
                                lengths_between("cu_seqlens_q", query_cu_seqlens));
}

}  // namespace maskfuse
