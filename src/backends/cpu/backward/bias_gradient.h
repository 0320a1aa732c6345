#pragma once

#include "backends/cpu/backward/differentiator.h"

namespace maskfuse::cpu {

/// A pass of its own, since a bias may be shared by samples, heads or queries. A task owns some of
/// d_bias, and visits every block that adds to it.
template <class Real>
void write_bias_gradient(const BackwardCall<Real>& call);

}  // namespace maskfuse::cpu
