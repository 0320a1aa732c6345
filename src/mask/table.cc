#include "mask/table.h"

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
  return std::ranges::any_of(rows[index], [&](const Span& span) {
    return (span.word(pool.words().data(), key / kWordBits) >> (key % kWordBits) & 1) != 0;
  });
}

}  // namespace maskfuse
