#pragma once

#include "backends/cuda/plain/scores.cuh"
#include "backends/cuda/planning/schedule.h"

namespace maskfuse::cuda::plain {

/// The softmax of a patch's rows, a tile at a time.
template <class Real>
struct Softmax {
  Real peak[kPatch] = {-kInfinity<Real>, -kInfinity<Real>, -kInfinity<Real>, -kInfinity<Real>};
  double total[kPatch] = {};  // In float32 it would drift along a long row.
  Real shrink[kPatch];        // What the last tile's new peaks did to earlier weights.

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
      total[r] = total[r] * shrink[r] + sum_across<kPatchesAcross>(sum);
    }
    return weights;
  }

  __device__ Real weight(const Scores<Real>& scores, int r, int c) const {
    return scores.visible(r, c) ? exp(scores.at[r][c].value - peak[r]) : 0;
  }

  __device__ Normaliser<Real> finish(const Call& call, int32_t head, int r) const {
    return {peak[r], static_cast<Real>(total[r]), sink_of<Real>(call.scoring.sinks, head)};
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

__device__ inline TileIndex strip_of(const Call& call, const Task& task) {
  return {task.sample, task.kv_head * call.group + task.member, task.block, 0};
}

template <class Real>
__device__ __forceinline__ Softmax<Real> softmax_of(Shared<Real>& shared, const Call& call,
                                                    const Schedule& schedule,
                                                    const TileIndex& strip) {
  Softmax<Real> softmax;
  along_strip(schedule, strip, [&](const TileIndex& tile) {
    softmax.take(Scores<Real>(shared, call, schedule.plan, tile));
  });
  return softmax;
}

}  // namespace maskfuse::cuda::plain
