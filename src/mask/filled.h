#pragma once

#include <vector>

#include "mask/slab.h"
#include "maskfuse/mask.h"

namespace maskfuse {

/// `mask` over a cache, with a filling and an offset for each sample or one for all. The unused
/// slots are hidden, and a rule that counts back from the last key counts from the sample's own.
Mask filled(const Mask& mask, std::vector<Filling> fillings, PerSample offsets);

}  // namespace maskfuse
