// The CUDA back end. Calls that suit Hopper's tensor cores take them, and the rest a plain path.
#pragma once

#include "backends/kernel.h"

namespace maskfuse::cuda {

/// Fastest first. A build without CUDA refuses the call.
std::span<const Kernel> kernels(std::string_view call, Device device);

}  // namespace maskfuse::cuda
