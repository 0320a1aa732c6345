#include "backends/cuda/plain/baselines.h"
#include "backends/cuda/plain/patch.cuh"
#include "backends/cuda/plain/plain.h"
#include "backends/cuda/planning/scheduler.h"

namespace maskfuse::cuda::plain {
namespace {

template <class Real>
__global__ void find_baseline(ConstView out, ConstView d_out, ConstView d_lse, PlanView plan,
                              View baselines) {
  const auto [sample, head, query] = row_at(warp_number(), out.shape);
  if (sample >= out.shape[0]) return;
  Real sum = 0;
  if (plan.sees_any(plan.row(sample, head, query))) {
    for (int channel = lane(); channel < out.shape[3]; channel += kWarpSize) {
      sum += get<Real>(out, sample, head, query, channel) *
             get<Real>(d_out, sample, head, query, channel);
    }
  }
  sum = sum_across<kWarpSize>(sum);
  if (d_lse.data != nullptr) sum -= get<Real>(d_lse, sample, head, query);
  if (lane() == 0) put(sum, baselines, sample, head, query);
}

constexpr int kSinkThreads = 1024;

/// A sink is a score whose value is zero, so its dP is too.
template <class Real>
__global__ void __launch_bounds__(kSinkThreads)
    sum_sink_gradient(ConstView sinks, ConstView lse, ConstView baselines, View d_sinks) {
  __shared__ double of_warps[kSinkThreads / kWarpSize];
  const int64_t head = blockIdx.x;
  const Real sink = get<Real>(sinks, head);
  const int64_t queries = lse.shape[2];
  double sum = 0;
  for (int64_t row = threadIdx.x; row < lse.shape[0] * queries; row += kSinkThreads) {
    if (sink == -kInfinity<Real>) break;
    sum -= exp(sink - get<Real>(lse, row / queries, head, row % queries)) *
           get<Real>(baselines, row / queries, head, row % queries);
  }
  of_warps[threadIdx.x / kWarpSize] = sum_across<kWarpSize>(sum);
  __syncthreads();
  sum = sum_across<kWarpSize>(of_warps[lane()]);
  if (threadIdx.x == 0) put(static_cast<Real>(sum), d_sinks, head);
}

}  // namespace

ConstView baselines(Session& session, const PlanView& plan, const Upstream& upstream) {
  const Extents& shape = upstream.lse.shape;
  View result;
  with_real(upstream.lse.dtype, [&]<class Real>(Real) {
    result = view(session.scratch<Real>(row_count(shape)), {shape[0], shape[1], shape[2]});
    launch(session, find_baseline<Real>, warps(row_count(shape)), upstream.out, upstream.d_out,
           upstream.d_lse.value_or(ConstView()), plan, result);
  });
  return result;
}

void sink_gradient(Session& session, const Problem& problem, const Upstream& upstream,
                   const View& d_sinks) {
  const ConstView rows = baselines(session, plan_for(session, problem), upstream);
  with_real(d_sinks.dtype, [&]<class Real>(Real) {
    launch(session, sum_sink_gradient<Real>, {problem.heads, kSinkThreads}, problem.scoring.sinks,
           upstream.lse, rows, d_sinks);
  });
}

}  // namespace maskfuse::cuda::plain
