#include "backends/cuda/back_end.h"

#include <array>

#include "backends/cuda/plain/plain.h"
#include "backends/cuda/planning/strip_list.h"
#include "backends/cuda/sm90/sm90.h"
#include "core/text.h"

namespace maskfuse::cuda {
namespace {

template <int32_t kQueries, int32_t kKeys>
Work tiled_work(const Problem& problem) {
  const auto plan = Plan::of("explain", *problem.mask, problem.mask_shape());
  const StripList list = strips_by_query(*plan, {kQueries, kKeys, Pass::kForward});
  const Strips strips = list.view();
  int64_t tiles = 0;
  for (int32_t b = 0; b < problem.batch; ++b) {
    for (int32_t h = 0; h < problem.heads; ++h) {
      for (int32_t block = 0; block < strips.blocks; ++block)
        tiles += strips.of(b, h, block).tiles();
    }
  }
  return {tiles * kQueries * kKeys, concat("tiles of ", kQueries, " x ", kKeys)};
}

template <auto kForward>
void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Session session(problem.q.device, *problem.cuda);
  kForward(session, problem, out, lse.value_or(View()));
}

template <auto kBackward>
void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  Session session(problem.q.device, *problem.cuda);
  if (problem.q.empty() || problem.k.empty()) {
    for (const View& gradient : {gradients.d_q, gradients.d_k, gradients.d_v}) {
      plain::fill_zero(session, gradient);
    }
    if (gradients.d_bias) plain::fill_zero(session, *gradients.d_bias);
  } else {
    kBackward(session, problem, upstream, gradients);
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

std::string why_not_plain(const Problem& problem, Job /*job*/, std::span<const View> /*results*/) {
  return problem.store.kind == KeyStore::Kind::kStrided ? "" : "it reads only strided keys";
}

std::string why_not_sm90(const Problem& problem, Job job, std::span<const View> results) {
  const std::string reason = why_not_plain(problem, job, results);
  if (!reason.empty()) return reason;
  return sm90::why_not(Session(problem.q.device, *problem.cuda), problem, results);
}

constexpr std::array kKernels = {Kernel{.name = "cuda-sm90",
                                        .why_not = why_not_sm90,
                                        .work = tiled_work<128, 128>,
                                        .forward = forward<sm90::forward>,
                                        .backward = backward<sm90::backward>},
                                 Kernel{.name = "cuda-plain",
                                        .why_not = why_not_plain,
                                        .work = tiled_work<64, 64>,
                                        .forward = forward<plain::forward>,
                                        .backward = backward<plain::backward>,
                                        .weights = weights,
                                        .merges = [](DType) { return true; },
                                        .merge = merge}};

}  // namespace

bool is_built() { return true; }

std::span<const Kernel> kernels(std::string_view /*call*/, Device /*device*/) { return kKernels; }

}  // namespace maskfuse::cuda
