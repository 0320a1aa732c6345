#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/plain/plain.h"
#include "backends/cuda/plain/scores.cuh"
#include "backends/cuda/planning/scheduler.h"

namespace maskfuse::cuda::plain {
namespace {

/// The softmax of a patch's rows, a tile at a time.
template <class Real>
struct Softmax {
  Real peak[kPatch] = {-kInfinity<Real>, -kInfinity<Real>, -kInfinity<Real>, -kInfinity<Real>};
  Real total[kPatch] = {};
  Real shrink[kPatch];  // What the last tile's new peaks did to earlier weights.

  /// Gives exp(score − peak).
  __device__ Patch<Real> take(const Scores<Real>& scores) {
    Patch<Real> weights;
#pragma unroll
    for (int r = 0; r < kPatch; ++r) {
      Real top = peak[r];
      for (const Score<Real>& score : scores.at[r]) top = max(top, score.value);
      top = max_across<kPatchesAcross>(top);
      shrink[r] = top == peak[r] ? 1 : exp(peak[r] - top);
      peak[r] = top;
      Real sum = 0;
#pragma unroll
      for (int c = 0; c < kPatch; ++c) sum += weights.at[r][c] = weight(scores, r, c);
      total[r] = fma(total[r], shrink[r], sum_across<kPatchesAcross>(sum));
    }
    return weights;
  }

  __device__ Real weight(const Scores<Real>& scores, int r, int c) const {
    return scores.visible(r, c) ? exp(scores.at[r][c].value - peak[r]) : 0;
  }

  __device__ Normaliser<Real> finish(const Call& call, int32_t head, int r) const {
    return {peak[r], total[r], sink_of<Real>(call.sinks, head)};
  }
};

/// Calls visit(tile) along the strip of queries that `tile` lies in.
template <class Body>
__device__ __forceinline__ void along_strip(const Schedule& schedule, TileIndex tile,
                                            const Body& visit) {
  for (const TileRun& run : schedule.by_query.of(tile.sample, tile.head, tile.query_block)) {
    for (tile.key_block = run.begin; tile.key_block < run.end; ++tile.key_block) visit(tile);
  }
}

__device__ TileIndex strip_of(const Call& call, const Task& task) {
  return {task.sample, task.kv_head * call.group + task.member, task.block, 0};
}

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
    sums.for_each([&](Real& sum, int r, int) { sum *= softmax.shrink[r]; });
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
  sums.for_each([&](Real& sum, int r, int) { sum *= factors[r]; });
  sums.write({out, strip.sample, strip.head, strip.query_block}, slab);
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    weigh(const __grid_constant__ Call call, const __grid_constant__ Schedule schedule,
          const __grid_constant__ View weights) {
  __shared__ Shared<Real> shared;
  const TileIndex strip = strip_of(call, schedule.grid[blockIdx.x]);

  Softmax<Real> softmax;
  along_strip(schedule, strip, [&](const TileIndex& tile) {
    softmax.take(Scores<Real>(shared, call, schedule.plan, tile));
  });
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
