// The CPU back end, for float32, float16 and bfloat16.
#pragma once

#include <span>

#include "plan/problem.h"

namespace maskfuse::cpu {

void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse);

}  // namespace maskfuse::cpu
