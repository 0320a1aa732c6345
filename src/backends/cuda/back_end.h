// The CUDA back end. Calls that suit Hopper's tensor cores take them, and the rest a plain path.
#pragma once

#include "backends/kernel.h"

namespace maskfuse::cuda {

/// Fastest first. A build without CUDA refuses the call.
std::span<const Kernel> kernels(std::string_view call, Device device);

/// The plan of a mask that holds arrays which were scanned on the problem's device, if it can be
/// had there without waiting.
std::shared_ptr<const Scan> scan_for(const Mask& mask, const Problem& problem);

}  // namespace maskfuse::cuda
