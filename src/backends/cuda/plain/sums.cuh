// The two products of the plain path.
#pragma once

#include "backends/cuda/plain/patch.cuh"

namespace maskfuse::cuda::plain {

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

/// A patch of long sums. In one run they would drift by more than a float32 result may, so terms go
/// into `recent`, from which `settle` moves all that `settled` can hold exactly.
template <class Real>
struct LongSums {
  Patch<Real> settled;
  Patch<Real> recent;

  __device__ void settle(DType dtype) {
    if (sizeof(Real) != sizeof(float) || dtype != DType::kFloat32) return;
    for_each_cell([&](int r, int c) {  // Knuth's two-sum.
      const Real left = settled.at[r][c];
      const Real right = recent.at[r][c];
      const Real sum = settled.at[r][c] = left + right;
      const Real taken = sum - left;
      recent.at[r][c] = isfinite(sum) ? (left - (sum - taken)) + (right - taken) : 0;
    });
  }

  __device__ void scale(int r, int c, Real factor) {
    if (sizeof(Real) == sizeof(float)) settled.at[r][c] = times(settled.at[r][c], factor);
    recent.at[r][c] = times(recent.at[r][c], factor);
  }

  __device__ Real operator()(int r, int c) const { return settled.at[r][c] + recent.at[r][c]; }
};

/// The dot product of each of `left`'s rows with each of `right`'s.
template <class Real, class Right>
__device__ Patch<Real> dot(Shared<Real>& shared, const Inputs& left, const Right& right) {
  constexpr int kChannels = Shared<Real>::kDotChannels;
  LongSums<Real> sums;
  for (int first = 0; first < left.array.shape[3]; first += kChannels) {
    if (first > 0) sums.settle(left.array.dtype);
    __syncthreads();
    const int own = threadIdx.x % kChannels;
#pragma unroll 2
    for (int row = threadIdx.x / kChannels; row < kTile; row += kThreads / kChannels) {
      shared.factors[0][own][row] = left.read<Real>(row, first + own);
      shared.factors[1][own][row] = right.template read<Real>(row, first + own);
    }
    __syncthreads();
#pragma unroll 4
    for (int channel = 0; channel < kChannels; ++channel) {
      for_each_cell([&](int r, int c) {
        sums.recent.at[r][c] += shared.factors[0][channel][patch_row() + r] *
                                shared.factors[1][channel][patch_column() + c];
      });
    }
  }
  Patch<Real> result;
  for_each_cell([&](int r, int c) { result.at[r][c] = sums(r, c); });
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
class Sums {
 public:
  __device__ void scale_rows(const Real (&factors)[kPatch]) {
    for_each([&](LongSums<Real>& half, int r, int c, int) { half.scale(r, c, factors[r]); });
  }

  /// Adds weights · rows, or the same with the weights transposed. They come from `weight_if`.
  template <class Rows>
  __device__ void add(Shared<Real>& shared, const Patch<Real>& weights, bool transposed,
                      const Rows& rows, int slab) {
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
        shared.sum.rows[row][own] =
            rows.template read<Real>(first + row, slab * kSlabChannels + own);
      }
      __syncthreads();
#pragma unroll 2
      for (int row = 0; row < kRows; ++row) {
        for_each([&](LongSums<Real>& half, int r, int c, int channel) {
          const Real weight = shared.sum.weights[first + row][patch_row() + r];
          const Real term = shared.sum.rows[row][channel];
          if (weight != 0 || !signbit(weight)) half.recent.at[r][c] += weight * term;
        });
      }
#pragma unroll
      for (LongSums<Real>& half : halves_) half.settle(rows.array.dtype);
      __syncthreads();
    }
  }

  __device__ void write(const Results& results, int slab) {
    for_each([&](LongSums<Real>& half, int r, int c, int channel) {
      results.write(half(r, c), patch_row() + r, slab * kSlabChannels + channel);
    });
  }

 private:
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) {
#pragma unroll
    for (int half = 0; half < kSlabChannels / kTile; ++half) {
      for_each_cell(
          [&](int r, int c) { body(halves_[half], r, c, half * kTile + patch_column() + c); });
    }
  }

  LongSums<Real> halves_[kSlabChannels / kTile];
};

}  // namespace maskfuse::cuda::plain
