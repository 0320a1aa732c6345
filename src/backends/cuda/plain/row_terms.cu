#include "backends/cuda/plain/patch.cuh"
#include "backends/cuda/plain/plain.h"

namespace maskfuse::cuda::plain {
namespace {

template <class Real>
__global__ void find_baseline(ConstView out, ConstView lse, ConstView d_out, ConstView d_lse,
                              ConstView sinks, RowTerms terms) {
  const auto [sample, head, query] = row_at(warp_number(), out.shape);
  if (sample >= out.shape[0]) return;
  const Real sink = sink_of<Real>(sinks, head);
  const Real row_lse = get<Real>(lse, sample, head, query);
  // A row that the mask or the bias leaves empty is zero, and its d out may hold anything.
  bool is_empty = row_lse == sink;
  Real sum = 0;
  for (int channel = lane(); channel < out.shape[3]; channel += kWarpSize) {
    const Real result = get<Real>(out, sample, head, query, channel);
    is_empty = is_empty && result == 0;
    sum += result * get<Real>(d_out, sample, head, query, channel);
  }
  sum = sum_across<kWarpSize>(sum);
  if (__all_sync(kWholeWarp, is_empty)) sum = 0;
  if (d_lse.data != nullptr) sum -= get<Real>(d_lse, sample, head, query);
  if (lane() != 0) return;
  put(sum, terms.baselines, sample, head, query);
  put(exp(sink - row_lse), terms.sink_shares, sample, head, query);
}

constexpr int kSinkThreads = 1024;

/// A sink is a score whose value is zero, so its dP is too.
template <class Real>
__global__ void __launch_bounds__(kSinkThreads)
    sum_sink_gradient(ConstView sinks, RowTerms terms, View d_sinks) {
  __shared__ double of_warps[kSinkThreads / kWarpSize];
  const int64_t head = blockIdx.x;
  const int64_t queries = terms.baselines.shape[2];
  const int64_t samples = get<Real>(sinks, head) == -kInfinity<Real> ? 0 : terms.baselines.shape[0];
  double sum = 0;
  for (int64_t row = threadIdx.x; row < samples * queries; row += kSinkThreads) {
    sum -= get<Real>(terms.sink_shares, row / queries, head, row % queries) *
           get<Real>(terms.baselines, row / queries, head, row % queries);
  }
  of_warps[threadIdx.x / kWarpSize] = sum_across<kWarpSize>(sum);
  __syncthreads();
  sum = sum_across<kWarpSize>(of_warps[lane()]);
  if (threadIdx.x == 0) put(static_cast<Real>(sum), d_sinks, head);
}

}  // namespace

RowTerms row_terms(Session& session, const Problem& problem, const Upstream& upstream) {
  const Extents& shape = upstream.lse.shape;
  RowTerms terms;
  with_real(upstream.lse.dtype, [&]<class Real>(Real) {
    const int64_t rows = row_count(shape);
    Real* const memory = session.scratch<Real>(2 * rows);
    terms = {view(memory, {shape[0], shape[1], shape[2]}),
             view(memory + rows, {shape[0], shape[1], shape[2]})};
    launch(session, find_baseline<Real>, warps(rows), upstream.out, upstream.lse, upstream.d_out,
           upstream.d_lse.value_or(ConstView()), problem.scoring.sinks, terms);
  });
  return terms;
}

void sink_gradient(Session& session, const Problem& problem, const RowTerms& terms,
                   const View& d_sinks) {
  with_real(d_sinks.dtype, [&]<class Real>(Real) {
    launch(session, sum_sink_gradient<Real>, {problem.heads, kSinkThreads}, problem.scoring.sinks,
           terms, d_sinks);
  });
}

}  // namespace maskfuse::cuda::plain
