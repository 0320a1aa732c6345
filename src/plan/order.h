#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "maskfuse/mask.h"

namespace maskfuse {

/// The queries in an order in which neighbours see nearly the same keys of a grid. It is empty if
/// their own order does that.
std::vector<int32_t> order_queries(std::span<const GridAxis> grid, int64_t queries);

}  // namespace maskfuse
