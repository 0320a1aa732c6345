// Rows that a mask works out once, when it is built, and copies into each plan.
#pragma once

#include "mask/rule.h"

namespace maskfuse {

struct Table {
  RowList rows;
  BitPool pool;
  bool key_only = false;  ///< Each row serves all queries, so its bits are stored whole and shared.
  bool adds = false;      ///< It was read from a bias that does more than hide.

  /// Writes row `index` as the next row of `out`.
  void emit_row(int64_t index, const Slab& slab, RowList& out) const;

  bool contains(int64_t index, int32_t key) const;

  int64_t bytes() const { return rows.bytes() + std::ssize(pool.words()) * int64_t{sizeof(Word)}; }
};

}  // namespace maskfuse
