// The public calls: validate once, then run the first kernel that suits.
#include "maskfuse/attention.h"

#include <array>

#include "api/validate.h"
#include "backends/kernel.h"
#include "core/float_mode.h"

namespace maskfuse {

void attention(const ConstView& q, const ConstView& k, const ConstView& v, const Mask& mask,
               const View& out, const Options& options, const std::optional<View>& lse) {
  constexpr std::string_view kCall = "attention";
  const DefaultFloatMode mode;
  const Problem problem = make_problem(kCall, q, k, v, mask, options);
  check_results(problem, out, lse);
  if (out.empty()) return;
  choose_kernel(kCall, problem, Job::kForward, {&out, 1}).forward(problem, out, lse);
}

void attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                        const Mask& mask, const Upstream& upstream, const Gradients& gradients,
                        const Options& options) {
  constexpr std::string_view kCall = "attention_backward";
  const DefaultFloatMode mode;
  const Problem problem = make_problem(kCall, q, k, v, mask, options);
  const Gradients checked = check_gradients(problem, options, upstream, gradients);
  const std::array results = {checked.d_q, checked.d_k, checked.d_v};
  choose_kernel(kCall, problem, Job::kBackward, results).backward(problem, upstream, checked);
}

void attention_weights(const ConstView& q, const ConstView& k, const Mask& mask,
                       const View& weights, const Options& options) {
  constexpr std::string_view kCall = "attention_weights";
  const DefaultFloatMode mode;
  const Problem problem = make_problem(kCall, q, k, std::nullopt, mask, options);
  check_weights(problem, weights);
  if (weights.empty()) return;
  choose_kernel(kCall, problem, Job::kWeights, {&weights, 1}).weights(problem, weights);
}

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const cuda::Context& context) {
  const DefaultFloatMode mode;
  check_merge(outs, lses, out, lse);
  if (!lse.empty()) choose_merger(out).merge(outs, lses, out, lse, context);
}

Explanation explain(const ConstView& q, const ConstView& k, const ConstView& v, const Mask& mask,
                    const Options& options) {
  Problem problem = make_problem("explain", q, k, v, mask, options);
  if (!problem.plan) problem.plan = Plan::of("explain", mask, problem.mask_shape());
  Explanation result;
  const Kernel& kernel = choose_kernel("explain", problem, Job::kForward, {}, &result.passed_over);
  result.kernel = kernel.name;
  if (q.empty()) return result;
  Work work = kernel.work(problem);
  result.method = std::move(work.method);
  result.visible_pairs = mask.count(problem.mask_shape());
  result.computed_pairs = work.only_visible ? result.visible_pairs : work.pairs;
  return result;
}

}  // namespace maskfuse
