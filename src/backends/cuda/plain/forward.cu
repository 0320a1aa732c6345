#include "backends/cuda/plain/plain.h"
#include "backends/cuda/plain/softmax.cuh"
#include "backends/cuda/planning/scheduler.h"

namespace maskfuse::cuda::plain {
namespace {

template <class Real>
__global__ void __launch_bounds__(kThreads)
    attend(const __grid_constant__ Call call, const __grid_constant__ Schedule schedule,
           const __grid_constant__ View out, const __grid_constant__ View lse, int slabs) {
  __shared__ Shared<Real> shared;
  const TileIndex strip = strip_of(call, schedule.grid[blockIdx.x / slabs]);
  const int slab = blockIdx.x % slabs;

  Softmax<Real> softmax;
  Sums<Real> sums;
  along_strip(schedule, strip, [&](const TileIndex& tile) {
    const Scores<Real> scores(shared, call, schedule.plan, tile);
    const Gains<Real> gains(call, tile);
    Patch<Real> weights = softmax.take(scores);
    for_each_cell([&](int r, int c) {
      weights.at[r][c] = weight_if(scores.visible(r, c), weights.at[r][c] * gains(r, c));
    });
    sums.scale_rows(softmax.shrink);
    sums.add(shared, weights, false, tile.keys_of(call.v, call), slab);
  });

  Real factors[kPatch];
#pragma unroll
  for (int r = 0; r < kPatch; ++r) {
    const Normaliser<Real> normaliser = softmax.finish(call, strip.head, r);
    factors[r] = normaliser.factor;
    if (lse.data != nullptr && slab == 0 && patch_column() == 0 && strip.query(r) < call.queries) {
      put(normaliser.lse, lse, strip.sample, strip.head, strip.query(r));
    }
  }
  sums.scale_rows(factors);
  sums.write({out, strip.sample, strip.head, strip.query_block}, slab);
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    weigh(const __grid_constant__ Call call, const __grid_constant__ Schedule schedule,
          const __grid_constant__ View weights) {
  __shared__ Shared<Real> shared;
  const TileIndex strip = strip_of(call, schedule.grid[blockIdx.x]);

  const Softmax<Real> softmax = softmax_of(shared, call, schedule, strip);
  Real factors[kPatch];
#pragma unroll
  for (int r = 0; r < kPatch; ++r) factors[r] = softmax.finish(call, strip.head, r).factor;

  along_strip(schedule, strip, [&](const TileIndex& tile) {
    const Scores<Real> scores(shared, call, schedule.plan, tile);
    const Gains<Real> gains(call, tile);
    for_each_cell([&](int r, int c) {
      if (!scores.visible(r, c)) return;
      put(softmax.weight(scores, r, c) * factors[r] * gains(r, c), weights, tile.sample, tile.head,
          tile.query(r), tile.key(c));
    });
  });
}

constexpr Tiling kTiling = {kTile, kTile, Pass::kForward};

}  // namespace

Work work(const Problem& problem) { return tiled_work(problem, kTiling); }

void forward(Session& session, const Problem& problem, const View& out, const View& lse) {
  const Schedule schedule = schedule_for(session, problem, kTiling);
  const int64_t slabs = slabs_of(out);
  with_real(out.dtype, [&]<class Real>(Real) {
    launch(session, attend<Real>, {schedule.grid.count() * slabs, kThreads},
           Call::of(session, problem), schedule, out, lse, static_cast<int>(slabs));
  });
}

void weights(Session& session, const Problem& problem, const View& weights) {
  const Schedule schedule = schedule_for(session, problem, kTiling);
  fill_zero(session, weights);
  with_real(weights.dtype, [&]<class Real>(Real) {
    launch(session, weigh<Real>, {schedule.grid.count(), kThreads}, Call::of(session, problem),
           schedule, weights);
  });
}

}  // namespace maskfuse::cuda::plain
