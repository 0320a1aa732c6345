// The CPU back end, for float32, float16 and bfloat16.
#pragma once

#include "backends/kernel.h"

namespace maskfuse::cpu {

inline bool takes(DType dtype) { return dtype != DType::kFloat64; }

inline std::string why_not(const Problem& problem, Job /*job*/, std::span<const View> /*results*/) {
  return takes(problem.q.dtype) ? "" : "it takes float32, float16 and bfloat16, and q is float64";
}

Work work(const Problem& problem);
void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context);

inline constexpr Kernel kKernel = {"cpu", why_not, work, forward, backward, weights, takes, merge};

}  // namespace maskfuse::cpu
