#include "backends/cuda/back_end.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "backends/cuda/plain/plain.h"
#include "backends/cuda/sm80/sm80.h"
#include "backends/cuda/sm90/sm90.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

template <auto kForward>
void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Session session(problem.q.device, *problem.cuda);
  kForward(session, problem, out, lse.value_or(View()));
}

template <auto kBackward, bool kNeedsBaselines>
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  Session session(problem.q.device, *problem.cuda);
  const RowTerms terms = kNeedsBaselines || gradients.d_sinks
                             ? plain::row_terms(session, problem, upstream)
                             : RowTerms();
  if (problem.q.empty() || problem.keys == 0) {
    for (const View& gradient : {gradients.d_q, gradients.d_k, gradients.d_v}) {
      plain::fill_zero(session, gradient);
    }
    if (gradients.d_bias) plain::fill_zero(session, *gradients.d_bias);
  } else {
    kBackward(session, problem, upstream, terms, gradients);
  }
  if (gradients.d_sinks) plain::sink_gradient(session, problem, terms, *gradients.d_sinks);
}

void weights(const Problem& problem, const View& weights) {
  Session session(problem.q.device, *problem.cuda);
  plain::weights(session, problem, weights);
}

void merge(std::span<const ConstView> outs, std::span<const ConstView> lses, const View& out,
           const View& lse, const Context& context) {
  Session session(out.device, context);
  plain::merge(session, outs, lses, out, lse);
}

std::string why_not_sm80(const Problem& problem, Job /*job*/, std::span<const View> /*results*/) {
  return sm80::why_not(Session(problem.q.device, *problem.cuda), problem);
}

Work work_of_sm80(const Problem& problem) {
  return sm80::work(Session(problem.q.device, *problem.cuda), problem);
}

template <class Family>
constexpr Kernel hopper_kernel(std::string_view name) {
  return {.name = name,
          .why_not = Family::why_not,
          .work = Family::work,
          .forward = forward<Family::forward>,
          .backward = backward<Family::backward, false>};
}

constexpr std::array kKernels = {
    hopper_kernel<sm90::Family<true>>("cuda-sm90-trial"),  // Only on request.
    hopper_kernel<sm90::Family<false>>("cuda-sm90"),
    Kernel{.name = "cuda-sm80",
           .why_not = why_not_sm80,
           .work = work_of_sm80,
           .forward = forward<sm80::forward>,
           .backward = backward<sm80::backward, true>},
    Kernel{.name = "cuda-plain",
           .why_not = [](const Problem&, Job, std::span<const View>) { return std::string(); },
           .work = plain::work,
           .forward = forward<plain::forward>,
           .backward = backward<plain::backward, true>,
           .weights = weights,
           .merges = [](DType) { return true; },
           .merge = merge}};

}  // namespace

bool is_built() { return true; }

std::span<const Kernel> kernels(std::string_view call, Device /*device*/) {
  const char* const name = std::getenv("MASKFUSE_CUDA_KERNEL");
  if (name == nullptr || *name == '\0') return std::span(kKernels).subspan(1);
  const auto first = std::ranges::find(kKernels, name, &Kernel::name);
  if (first == kKernels.end()) {
    fail(call, ": MASKFUSE_CUDA_KERNEL is ", name,
         "; it must be cuda-sm90-trial, cuda-sm90, cuda-sm80 or cuda-plain");
  }
  return {first, kKernels.end()};
}

}  // namespace maskfuse::cuda
