// The two products of the plain path. A thread block works on a square tile of pairs, of which each
// thread holds a patch.
#pragma once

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

template <class Real>
union alignas(16) Shared {
  static constexpr int kDotChannels = 128 / sizeof(Real);
  static constexpr int kSumRows = 64 / sizeof(Real);
  static constexpr int kPadded = kTile + kPatch;  // Spreads a column over the memory banks.

  Real factors[2][kDotChannels][kPadded];
  struct {
    Real weights[kTile][kPadded];
    Real rows[kSumRows][kSlabChannels];
  } sum;
};

/// The dot product of each of `left`'s rows with each of `right`'s.
template <class Real>
__device__ Patch<Real> dot(Shared<Real>& shared, const Inputs& left, const Inputs& right) {
  constexpr int kChannels = Shared<Real>::kDotChannels;
  Patch<Real> result;
  for (int first = 0; first < left.array.shape[3]; first += kChannels) {
    __syncthreads();
    const int own = threadIdx.x % kChannels;
#pragma unroll 2
    for (int row = threadIdx.x / kChannels; row < kTile; row += kThreads / kChannels) {
      shared.factors[0][own][row] = left.read<Real>(row, first + own);
      shared.factors[1][own][row] = right.read<Real>(row, first + own);
    }
    __syncthreads();
#pragma unroll 4
    for (int channel = 0; channel < kChannels; ++channel) {
      for_each_cell([&](int r, int c) {
        result.at[r][c] += shared.factors[0][channel][patch_row() + r] *
                           shared.factors[1][channel][patch_column() + c];
      });
    }
  }
  return result;
}

/// The weight of a pair that must add nothing, whatever it is multiplied by: a negative zero.
template <class Real>
__device__ Real weight_if(bool visible, Real weight) {
  if (!visible) return -Real{0};
  return weight == 0 ? Real{0} : weight;
}

/// For a tile's rows, sums over one slab of channels.
template <class Real>
struct Sums {
  Patch<Real> halves[kSlabChannels / kTile];

  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) {
#pragma unroll
    for (int half = 0; half < kSlabChannels / kTile; ++half) {
      for_each_cell(
          [&](int r, int c) { body(halves[half].at[r][c], r, half * kTile + patch_column() + c); });
    }
  }

  /// Adds weights · rows, or the same with the weights transposed. They come from `weight_if`.
  __device__ void add(Shared<Real>& shared, const Patch<Real>& weights, bool transposed,
                      const Inputs& rows, int slab) {
    constexpr int kRows = Shared<Real>::kSumRows;
    __syncthreads();
    for_each_cell([&](int r, int c) {
      const int row = patch_row() + r;
      const int column = patch_column() + c;
      shared.sum.weights[transposed ? row : column][transposed ? column : row] = weights.at[r][c];
    });
    for (int first = 0; first < kTile; first += kRows) {
      const int own = threadIdx.x % kSlabChannels;
#pragma unroll 2
      for (int row = threadIdx.x / kSlabChannels; row < kRows; row += kThreads / kSlabChannels) {
        shared.sum.rows[row][own] = rows.read<Real>(first + row, slab * kSlabChannels + own);
      }
      __syncthreads();
#pragma unroll 2
      for (int row = 0; row < kRows; ++row) {
        for_each([&](Real& sum, int r, int channel) {
          const Real weight = shared.sum.weights[first + row][patch_row() + r];
          const Real term = shared.sum.rows[row][channel];
          if (weight != 0 || !signbit(weight)) sum += weight * term;
        });
      }
      __syncthreads();
    }
  }

  __device__ void write(const Results& results, int slab) {
    for_each([&](Real& sum, int r, int channel) {
      results.write(sum, patch_row() + r, slab * kSlabChannels + channel);
    });
  }
};

}  // namespace maskfuse::cuda::plain
