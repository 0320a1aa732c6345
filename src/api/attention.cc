// The public calls: validate once, then pick a back end.
#include "maskfuse/attention.h"

#include "api/validate.h"
#include "core/text.h"
#include "cpu/cpu.h"
#include "reference/reference.h"

namespace maskfuse {
namespace {

struct BackEnd {
  decltype(&reference::forward) forward;
  decltype(&reference::backward) backward;
  decltype(&reference::weights) weights;
  decltype(&reference::merge) merge;
};

BackEnd back_end_for(std::string_view call, const ConstView& array) {
  if (!array.device.is_host()) {
    fail<TypeError>(call, ": the arrays are on ", array.device, ", but this build has no CUDA");
  }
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
  const BackEnd back_end = back_end_for("attention", q);
  if (!out.empty()) back_end.forward(problem, out, lse);
}

void attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                        const Mask& mask, const Upstream& upstream, const Gradients& gradients,
                        const Options& options) {
  const Problem problem = make_problem("attention_backward", q, k, v, mask, options);
  const Gradients checked = check_gradients(problem, options, upstream, gradients);
  back_end_for("attention_backward", q).backward(problem, upstream, checked);
}

void attention_weights(const ConstView& q, const ConstView& k, const Mask& mask,
                       const View& weights, const Options& options) {
  const Problem problem = make_problem("attention_weights", q, k, std::nullopt, mask, options);
  check_weights(problem, weights);
  const BackEnd back_end = back_end_for("attention_weights", q);
  if (!weights.empty()) back_end.weights(problem, weights);
}

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse) {
  check_merge(outs, lses, out, lse);
  const BackEnd back_end = back_end_for("merge", out);
  if (!lse.empty()) back_end.merge(outs, lses, out, lse);
}

}  // namespace maskfuse
