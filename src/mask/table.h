// Rows that are worked out once: by a mask when it is built, or for a plan.
#pragma once

#include <limits>

#include "mask/rule.h"

namespace maskfuse {

struct Table {
  RowList rows;
  BitPool pool;
  bool key_only = false;  ///< Each row serves all queries, so its bits are stored whole and shared.
  bool adds = false;      ///< It was read from a bias that does more than hide.
  double gap = std::numeric_limits<double>::infinity();  ///< As in `BiasMask`.

  /// Writes row `index` as the next row of `out`.
  void emit_row(int64_t index, const Slab& slab, RowList& out) const;

  bool contains(int64_t index, int32_t key) const;

  int64_t bytes() const { return rows.bytes() + std::ssize(pool.words()) * int64_t{sizeof(Word)}; }

  void write(Writer& out) const;
  static Table read(Reader& in, int64_t keys, bool key_only);
};

/// The shape of a rule's table: that of a call, with 1 on each axis that the rule ignores.
Extents distinct_rows(const Rule& rule, const MaskShape& shape);

/// The rule's rows for a shape that fits it, in the order of `distinct_rows`.
Table tabulate(const Rule& rule, const MaskShape& shape);

}  // namespace maskfuse
