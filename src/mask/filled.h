#pragma once

#include "maskfuse/mask.h"

namespace maskfuse {

/// `mask` over a cache in which sample b fills the first lengths[b] slots. The rest are hidden, and
/// a rule that counts back from the last key counts from the sample's own.
Mask filled(const Mask& mask, PerSample lengths);

}  // namespace maskfuse
