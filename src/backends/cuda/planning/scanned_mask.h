#pragma once

#include "backends/cuda/planning/scan.h"
#include "mask/rule.h"

namespace maskfuse::cuda {

/// Null unless the rule is itself the mask of an array that was scanned on a device.
const Scan* scan_in(const Rule& rule);

}  // namespace maskfuse::cuda
