// Attention as the formula states it: one row at a time, in float64. It serves float64 inputs, and
// is what the fast kernels are read against.
#pragma once

#include <span>

#include "plan/problem.h"

namespace maskfuse::reference {

void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse);

}  // namespace maskfuse::reference
