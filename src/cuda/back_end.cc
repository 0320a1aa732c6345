#include "cuda/back_end.h"

#include "cuda/hopper/hopper.h"
#include "cuda/plain/plain.h"

namespace maskfuse::cuda {

bool is_built() { return true; }

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Session session(problem.q.device, *problem.cuda);
  if (hopper::suits(session, problem, {out})) {
    hopper::forward(session, problem, out, lse.value_or(View()));
  } else {
    plain::forward(session, problem, out, lse.value_or(View()));
  }
}

void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  Session session(problem.q.device, *problem.cuda);
  if (problem.q.empty() || problem.k.empty()) {
    for (const View& gradient : {gradients.d_q, gradients.d_k, gradients.d_v}) {
      plain::fill_zero(session, gradient);
    }
    if (gradients.d_bias) plain::fill_zero(session, *gradients.d_bias);
  } else if (hopper::suits(session, problem, {gradients.d_q, gradients.d_k, gradients.d_v})) {
    hopper::backward(session, problem, upstream, gradients);
  } else {
    plain::backward(session, problem, upstream, gradients);
  }
  if (gradients.d_sinks) plain::sink_gradient(session, problem, upstream, *gradients.d_sinks);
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

}  // namespace maskfuse::cuda
