#pragma once

#include <cstdint>
#include <vector>

#include "maskfuse/mask.h"

namespace maskfuse {

/// The queries in an order in which neighbours see nearly the same keys: along the rule's grid, or
/// as the whole that they are selected from has them. It is empty if their own order does that.
std::vector<int32_t> order_queries(const Rule& rule, const MaskShape& shape);

}  // namespace maskfuse
