// The CUDA back end. Calls that suit Hopper's tensor cores take them, and the rest a plain path.
#pragma once

#include <span>

#include "plan/problem.h"

namespace maskfuse::cuda {

void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const Context& context);

}  // namespace maskfuse::cuda
