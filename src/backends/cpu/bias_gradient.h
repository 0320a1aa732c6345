#pragma once

#include "backends/cpu/kernels.h"

namespace maskfuse::cpu {

/// A pass of its own, since a bias may be shared by samples, heads or queries. A task owns some of
/// d_bias, and visits every block that adds to it.
void write_bias_gradient(const Problem& problem, const Kernels& kernels, const Upstream& upstream,
                         const Gradients& gradients);

}  // namespace maskfuse::cpu
