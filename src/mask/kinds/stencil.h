#pragma once

#include <array>

#include "mask/row_list.h"

namespace maskfuse {

/// Keys on a lattice: counts[a] of them, strides[a] apart, along each axis a, the outermost first.
struct Box {
  int64_t first = 0;
  std::array<int64_t, 3> counts = {1, 1, 1};
  std::array<int64_t, 3> strides = {1, 1, 1};
};

/// Adds a box to the open row. One of many intervals takes a single span, since boxes of one shape
/// share their bits wherever they lie. `owner` fixes the strides, and `most` bounds counts[0].
void add_box(const void* owner, const Box& box, int64_t most, BitPool& pool, RowList& out);

}  // namespace maskfuse
