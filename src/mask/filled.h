#pragma once

#include <vector>

#include "mask/slab.h"
#include "maskfuse/mask.h"

namespace maskfuse {

/// One sample of a call on a cache.
struct CachedSample {
  int64_t index = 0;  ///< In the cache, by which the mask's own arguments count.
  Filling filling;
  int64_t offset = 0;       ///< The slot at which its first query stands.
  int64_t first_query = 0;  ///< The slot of the first that is not padding.
  Span freed;               ///< Keys that it no longer holds.

  bool operator==(const CachedSample&) const = default;
};

/// `mask` over samples of a cache. The unused slots are hidden, a rule that counts back from the
/// last key counts from the sample's own, and a real query that sees a freed key is refused.
Mask filled(const Mask& mask, std::vector<CachedSample> samples);

}  // namespace maskfuse
