#pragma once

#include <functional>
#include <vector>

#include "maskfuse/mask.h"

namespace maskfuse::testing {

/// A mask, and the same rule as a predicate on sample, head, query position and key.
struct MaskCase {
  Mask mask;
  std::function<bool(int64_t b, int64_t h, int64_t p, int64_t j)> visible;
};

/// Every kind and operator, for a batch of 2 with 2 heads and at least as many keys as queries.
std::vector<MaskCase> mask_cases(int64_t queries, int64_t keys);

}  // namespace maskfuse::testing
