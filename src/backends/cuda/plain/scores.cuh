#pragma once

#include "backends/cuda/plain/sums.cuh"
#include "plan/plan_view.h"

namespace maskfuse::cuda::plain {

struct TileIndex {
  int32_t sample;
  int32_t head;
  int32_t query_block;
  int32_t key_block;

  __device__ int32_t query(int r) const { return query_block * kTile + patch_row() + r; }
  __device__ int32_t key(int c) const { return key_block * kTile + patch_column() + c; }

  __device__ Inputs queries_of(const ConstView& array) const {
    return {array, sample, head, query_block};
  }
  __device__ Keys keys_of(const ConstView& array, const Call& call) const {
    return {array, call, sample, head / call.group, key_block};
  }
};

/// Which pairs of the thread's patch the plan shows: bit kPatch · r + c.
__device__ inline uint32_t shown_cells(const Call& call, const PlanView& plan,
                                       const TileIndex& tile) {
  static_assert(kTile == kWordBits);
  uint32_t cells = 0;
#pragma unroll 1
  for (int r = 0; r < kPatch && tile.query(r) < call.queries; ++r) {
    const Word bits = plan.word(plan.row(tile.sample, tile.head, tile.query(r)), tile.key_block);
    cells |= (bits >> patch_column() & ((1 << kPatch) - 1)) << (kPatch * r);
  }
  return cells;
}

/// Out of line, as the options would be most of a kernel's code.
template <class Real>
__device__ __noinline__ Score<Real> with_options(const Call& call, int32_t sample, int32_t head,
                                                 int32_t query, int32_t key, Real dot) {
  const Scoring& scoring = call.scoring;
  Real penalty = 0;
  if (scoring.has_alibi()) {
    const int32_t distance =
        abs(call.places.query_positions(sample, query) - call.places.key_positions(sample, key));
    penalty = get<Real>(scoring.alibi, head) * static_cast<Real>(distance);
  }
  const Real bias = scoring.has_bias() ? get<Real>(scoring.bias, sample, head, query, key) : 0;
  return scoring.score(dot, bias, penalty);
}

template <class Real>
struct Scores {
  Score<Real> at[kPatch][kPatch];

  __device__ Scores(Shared<Real>& shared, const Call& call, const PlanView& plan,
                    const TileIndex& tile) {
    const Patch<Real> dots = dot(shared, tile.queries_of(call.q), tile.keys_of(call.k, call));
    const uint32_t cells = shown_cells(call, plan, tile);
    const auto scale = static_cast<Real>(call.scoring.scale);
    for_each_cell([&](int r, int c) {
      at[r][c] = {times(scale, dots.at[r][c]), scale};
      if ((cells >> (kPatch * r + c) & 1) == 0) {
        at[r][c].value = -kInfinity<Real>;
      } else if (!call.scoring.only_scales()) {
        at[r][c] =
            with_options(call, tile.sample, tile.head, tile.query(r), tile.key(c), dots.at[r][c]);
      }
    });
  }

  __device__ bool visible(int r, int c) const { return at[r][c].value != -kInfinity<Real>; }
};

/// Dropout's factor for each pair: 0, or 1 / (1 − chance).
template <class Real>
class Gains {
 public:
  __device__ Gains(const Call& call, const TileIndex& tile)
      : gain_(static_cast<Real>(call.scoring.dropout.gain)) {
    if (!call.scoring.dropout.active()) return;
#pragma unroll 1
    for (int r = 0; r < kPatch; ++r) {
      const uint32_t stream = call.dropout_stream(tile.sample, tile.head, tile.query(r));
      for (int c = 0; c < kPatch; ++c) {
        const int32_t key = call.places.whole_keys(tile.sample, tile.key(c));
        if (!call.scoring.dropout.keeps(stream, key)) dropped_ |= 1U << (kPatch * r + c);
      }
    }
  }

  __device__ Real operator()(int r, int c) const {
    return (dropped_ >> (kPatch * r + c) & 1) != 0 ? 0 : gain_;
  }

 private:
  Real gain_;
  uint32_t dropped_ = 0;
};

}  // namespace maskfuse::cuda::plain
