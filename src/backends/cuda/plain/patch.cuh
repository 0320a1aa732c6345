// A thread block of the plain path works on a square tile of pairs, of which each thread holds a
// patch.
#pragma once

#include "backends/cuda/call.h"
#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/planning/strips.h"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda::plain {

inline constexpr int kTile = 64;
inline constexpr int kPatch = 4;
inline constexpr int kPatchesAcross = kTile / kPatch;
inline constexpr int kThreads = kPatchesAcross * kPatchesAcross;

/// Wider results are split between thread blocks, each of which works out the scores again.
inline constexpr int kSlabChannels = 2 * kTile;

inline int64_t slabs_of(const ConstView& array) {
  return ceil_div<int64_t>(array.shape[3], kSlabChannels);
}

/// Calls `body` with a zero of the type in which sums of this dtype are taken.
template <class Body>
void with_real(DType dtype, const Body& body) {
  dtype == DType::kFloat64 ? body(0.0) : body(0.0F);
}

__device__ inline int patch_row() { return threadIdx.x / kPatchesAcross * kPatch; }
__device__ inline int patch_column() { return threadIdx.x % kPatchesAcross * kPatch; }

template <class Body>
__device__ __forceinline__ void for_each_cell(const Body& body) {
#pragma unroll
  for (int cell = 0; cell < kPatch * kPatch; ++cell) body(cell / kPatch, cell % kPatch);
}

template <class Real>
struct Patch {
  Real at[kPatch][kPatch] = {};
};

/// A tile's worth of rows of a [B, H, L, D] array. Whatever lies outside it reads as zero.
template <class Void>
struct RowBlock {
  const BasicView<Void>& array;
  int32_t sample;
  int32_t head;
  int32_t block;

  __device__ bool has(int row, int channel) const {
    return block * kTile + row < array.shape[2] && channel < array.shape[3];
  }

  template <class Real>
  __device__ Real read(int row, int channel) const {
    return has(row, channel) ? get<Real>(array, sample, head, block * kTile + row, channel) : 0;
  }

  template <class Real>
  __device__ void write(Real value, int row, int channel) const {
    if (has(row, channel)) put(value, array, sample, head, block * kTile + row, channel);
  }
};
using Inputs = RowBlock<const void>;
using Results = RowBlock<void>;

/// The same of k or v, wherever the call's store has them.
struct Keys {
  const ConstView& array;
  const Call& call;
  int32_t sample;
  int32_t head;
  int32_t block;

  template <class Real>
  __device__ Real read(int row, int channel) const {
    const int32_t key = block * kTile + row;
    if (key >= call.keys || channel >= array.shape[3]) return 0;
    const KeyPlace place = call.store.place(sample, key);
    return call.store.holds(place) ? get<Real>(array, place.slab, head, place.row, channel) : 0;
  }
};

}  // namespace maskfuse::cuda::plain
