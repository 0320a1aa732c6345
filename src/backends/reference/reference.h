// Attention as the formula states it: one row at a time, in float64. The fast kernels are read
// against it, and it runs only if it is chosen as the SIMD target.
#pragma once

#include "backends/kernel.h"

namespace maskfuse::reference {

Work work(const Problem& problem);
void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context);

inline constexpr Kernel kKernel = {
    .name = "reference",
    .why_not = [](const Problem&, Job, std::span<const View>) { return std::string(); },
    .work = work,
    .forward = forward,
    .backward = backward,
    .weights = weights,
    .merges = [](DType) { return true; },
    .merge = merge};

}  // namespace maskfuse::reference
