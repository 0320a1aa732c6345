#include "mask/table.h"

#include "core/threads.h"
#include "mask/standing.h"

namespace maskfuse {

void Table::emit_row(int64_t index, const Slab& slab, RowList& out) const {
  for (Span span : rows[index]) {
    if (!span.solid()) {
      span.origin += slab.pool.import(pool);
      if (key_only) slab.pool.share(span.origin, slab.keys);
    }
    out.add(span);
  }
  out.end_row();
}

bool Table::contains(int64_t index, int32_t key) const {
  return std::ranges::any_of(
      rows[index], [&](const Span& span) { return span.shows(pool.words().data(), key); });
}

void Table::write(Writer& out) const {
  out(rows.size());
  for (int64_t row = 0; row < rows.size(); ++row) {
    out(std::ssize(rows[row]));
    for (const Span& span : rows[row]) {
      out(span.begin, span.end, span.solid());
      for (int32_t w = span.first_word(); !span.solid() && w < span.end_word(); ++w)
        out.put_bits(span.word(pool.words().data(), w));
    }
  }
}

Table Table::read(Reader& in, int64_t keys, bool key_only) {
  Table table{.key_only = key_only};
  for (int64_t rows = in.count(); rows > 0; --rows) {
    Span span;
    for (int64_t spans = in.count(); spans > 0; --spans) {
      const auto begin = static_cast<int32_t>(in.number(span.end, keys));
      span = {begin, static_cast<int32_t>(in.number(begin + 1, keys))};
      if (!in.flag()) {
        span.origin = (key_only ? table.pool.allocate(0, static_cast<int32_t>(keys))
                                : table.pool.allocate(span.begin, span.end))
                          .origin;
        for (int32_t w = span.first_word(); w < span.end_word(); ++w)
          table.pool.word(span, w) = in.bits();
      }
      table.rows.add(span);
    }
    table.rows.end_row();
  }
  return table;
}

Extents distinct_rows(const Rule& rule, const MaskShape& shape) {
  const Traits& traits = rule.traits();
  const auto size = [](bool varies, int64_t n) { return varies ? n : std::min<int64_t>(n, 1); };
  return {size(traits.by_sample, shape.batch), size(traits.by_head, shape.heads),
          size(traits.by_query, shape.queries), shape.keys};
}

Table tabulate(const Rule& rule, const MaskShape& shape) {
  constexpr int64_t kSlabRows = 512;  // So that the rules' scratch lists stay in cache.
  const auto [batch, heads, queries, keys] = distinct_rows(rule, shape);
  Table table;
  if (heads == 0 || queries == 0) return table;
  check_plan_bytes(static_cast<double>(batch) * static_cast<double>(heads) *
                   static_cast<double>(queries) * (sizeof(Row) + sizeof(Span)));
  table.rows.reserve(batch * heads * queries);
  RowList slab_rows;
  slab_rows.reserve(std::min(kSlabRows, queries));
  InterruptPoll poll;
  for (int64_t sample = 0; sample < batch; ++sample) {
    const Frame frame(sample, shape.queries, keys);
    const Standing standing(rule, frame);
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t first = 0; first < queries; first += kSlabRows) {
        slab_rows.clear();
        standing.emit(
            {frame, head, first, std::min(kSlabRows, queries - first), 0, table.pool, nullptr},
            slab_rows);
        table.rows.append(slab_rows);
        poll();
      }
    }
  }
  return table;
}

}  // namespace maskfuse
