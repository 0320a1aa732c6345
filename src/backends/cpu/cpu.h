// The CPU back end. It sums float64 in doubles, and the other dtypes in floats.
#pragma once

#include "backends/kernel.h"

namespace maskfuse::cpu {

/// Whether the reference kernel has been chosen in place of a SIMD target.
bool is_switched_off();

inline bool takes(DType /*dtype*/) { return !is_switched_off(); }

inline std::string why_not(const Problem& /*problem*/, Job /*job*/,
                           std::span<const View> /*results*/) {
  return is_switched_off() ? "the reference was chosen as the SIMD target" : "";
}

Work work(const Problem& problem);
void forward(const Problem& problem, const View& out, const std::optional<View>& lse);
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients);
void weights(const Problem& problem, const View& weights);
void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context);

inline constexpr Kernel kKernel = {"cpu", why_not, work, forward, backward, weights, takes, merge};

}  // namespace maskfuse::cpu
