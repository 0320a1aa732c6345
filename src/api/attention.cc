// The public calls: validate once, then pick a back end.
#include "maskfuse/attention.h"

#include "api/validate.h"
#include "backends/cpu/cpu.h"
#include "backends/reference/reference.h"
#include "cuda/back_end.h"

namespace maskfuse {
namespace {

struct BackEnd {
  decltype(&reference::forward) forward;
  decltype(&reference::backward) backward;
  decltype(&reference::weights) weights;
  decltype(&reference::merge) merge;
};

BackEnd back_end_for(const ConstView& array) {
  if (!array.device.is_host()) return {cuda::forward, cuda::backward, cuda::weights, nullptr};
  if (array.dtype == DType::kFloat64) {
    return {reference::forward, reference::backward, reference::weights, reference::merge};
  }
  return {cpu::forward, cpu::backward, cpu::weights, cpu::merge};
}

}  // namespace

void attention(const ConstView& q, const ConstView& k, const ConstView& v, const Mask& mask,
               const View& out, const Options& options, const std::optional<View>& lse) {
  const Problem problem = make_problem("attention", q, k, v, mask, options);
  check_results(problem, out, lse);
  if (!out.empty()) back_end_for(q).forward(problem, out, lse);
}

void attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                        const Mask& mask, const Upstream& upstream, const Gradients& gradients,
                        const Options& options) {
  const Problem problem = make_problem("attention_backward", q, k, v, mask, options);
  const Gradients checked = check_gradients(problem, options, upstream, gradients);
  back_end_for(q).backward(problem, upstream, checked);
}

void attention_weights(const ConstView& q, const ConstView& k, const Mask& mask,
                       const View& weights, const Options& options) {
  const Problem problem = make_problem("attention_weights", q, k, std::nullopt, mask, options);
  check_weights(problem, weights);
  if (!weights.empty()) back_end_for(q).weights(problem, weights);
}

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context) {
  check_merge(outs, lses, out, lse);
  if (lse.empty()) return;
  if (!out.device.is_host()) return cuda::merge(outs, lses, out, lse, context);
  back_end_for(out).merge(outs, lses, out, lse);
}

}  // namespace maskfuse
