// A warp's matrix products. A step is 32 bytes deep: 16 halves, or 8 floats.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "backends/cuda/sm80/tile.cuh"

namespace maskfuse::cuda::sm80 {

template <class T>
inline constexpr int kDepth = 32 / sizeof(T);

/// One step of 16 rows of a left factor, or of 16 columns of a right one.
template <class T>
struct Factor {
  uint32_t bits[4];

  __device__ void set(int i, uint32_t value) { bits[i] = value; }
};

/// Tensor cores read 11 bits of a float. So it is split into those, rounded, and the rest.
template <>
struct Factor<float> {
  uint32_t high[4];
  uint32_t low[4];

  __device__ void set(int i, uint32_t value) {
    high[i] = (value + 0x1000U) & ~0x1FFFU;
    low[i] = __float_as_uint(__uint_as_float(value) - __uint_as_float(high[i]));
  }
};

template <class Instruction>
__device__ __forceinline__ void mma(float* sums, const uint32_t* left, const uint32_t* right) {
  Instruction::fma(sums[0], sums[1], sums[2], sums[3], left[0], left[1], left[2], left[3], right[0],
                   right[1], sums[0], sums[1], sums[2], sums[3]);
}

/// Adds to the elements of 8 columns: the right factor's first or second.
template <class T>
__device__ __forceinline__ void add_step(float* sums, const Factor<T>& left, const Factor<T>& right,
                                         int eighth) {
  if constexpr (std::is_same_v<T, float>) {
    // Tensor cores round toward zero, which would build up. So only one step is summed in them.
    using Tf32 = cute::SM80_16x8x8_F32TF32TF32F32_TN;
    float terms[4] = {};
    mma<Tf32>(terms, left.low, right.high + 2 * eighth);
    mma<Tf32>(terms, left.high, right.low + 2 * eighth);
    mma<Tf32>(terms, left.high, right.high + 2 * eighth);
    unrolled<4>([&](int i) { sums[i] += terms[i]; });
  } else {
    mma<std::conditional_t<std::is_same_v<T, cutlass::half_t>, cute::SM80_16x8x16_F32F16F16F32_TN,
                           cute::SM80_16x8x16_F32BF16BF16F32_TN>>(sums, left.bits,
                                                                  right.bits + 2 * eighth);
  }
}

/// sums += left · right. The factors are left(slice, step) and right(16 columns' number, step).
template <int kSteps, int kSlices, int kColumns, class Left, class Right>
__device__ __forceinline__ void multiply_add(Accumulator<kColumns> (&sums)[kSlices],
                                             const Left& left, const Right& right) {
  unrolled<kSteps>([&](int step) {
    decltype(right(0, 0)) lefts[kSlices];
    unrolled<kSlices>([&](int slice) { lefts[slice] = left(slice, step); });
    unrolled<kColumns / 16>([&](int column) {
      const auto columns = right(column, step);
      unrolled<2 * kSlices>([&](int i) {
        add_step(sums[i / 2].at + 8 * column + i % 2 * 4, lefts[i / 2], columns, i % 2);
      });
    });
  });
}

enum class Side : uint8_t { kLeft, kRight };

/// Four 8 × 8 matrices of 16-bit numbers. The second is below the first if kDown, or else beside
/// it.
template <class Instruction, bool kDown, class T, int kRows>
__device__ __forceinline__ Factor<T> load_matrices(const Tile<T, kRows>& tile, uint32_t row,
                                                   uint32_t column) {
  const uint32_t own = tile.lane;
  const uint4& line =
      tile.chunk(row, column / tile.kPerChunk, kDown ? own % 16 : own % 8 + own / 16 * 8,
                 kDown ? own / 16 : own / 8 % 2);
  uint32_t bits[4];
  Instruction::copy(reinterpret_cast<const cute::uint128_t&>(line), bits[0], bits[1], bits[2],
                    bits[3]);
  Factor<T> factor;
  unrolled<4>([&](int i) { factor.set(i, bits[i]); });
  return factor;
}

/// A factor whose terms lie along the tile's rows, from (row, column) on.
template <Side kSide, class T, int kRows>
__device__ auto along_rows(const Tile<T, kRows>& tile, int row, int column) {
  return [=](int sixteen, int step) {
    return load_matrices<cute::SM75_U32x4_LDSM_N, kSide == Side::kLeft>(tile, row + 16 * sixteen,
                                                                        column + step * kDepth<T>);
  };
}

/// A factor whose terms lie down the tile's columns. Floats come in the order in which
/// `as_factor` has them, which also avoids bank conflicts; or without kPaired, in `along_rows`'s.
template <Side kSide, bool kPaired = true, class T, int kRows>
__device__ auto down_columns(const Tile<T, kRows>& tile, int row, int column) {
  return [=](int sixteen, int step) {
    const int top = row + step * kDepth<T>;
    if constexpr (std::is_same_v<T, float>) {
      Factor<T> factor;
      unrolled<4>([&](int i) {
        const int term = kSide == Side::kLeft ? i / 2 : i % 2;
        const int eighth = kSide == Side::kLeft ? i % 2 : i / 2;
        const int member = tile.lane % kQuad;
        factor.set(i, __float_as_uint(*tile.element(top, column + 16 * sixteen + 8 * eighth,
                                                    kPaired ? 2 * member + term : member + 4 * term,
                                                    tile.lane / kQuad)));
      });
      return factor;
    } else {
      return load_matrices<cute::SM75_U16x8_LDSM_T, kSide == Side::kRight>(tile, top,
                                                                           column + 16 * sixteen);
    }
  };
}

/// One product's result as a step of the next one's left factor.
template <class T, int kColumns>
__device__ __forceinline__ Factor<T> as_factor(const Accumulator<kColumns>& values, int step) {
  Factor<T> factor;
  unrolled<4>([&](int i) {
    if constexpr (std::is_same_v<T, float>) {
      factor.set(i, __float_as_uint(values.at[4 * step + i % 2 * 2 + i / 2]));
    } else {
      factor.set(i, pack<T>(values.at[8 * step + 2 * i], values.at[8 * step + 2 * i + 1]));
    }
  });
  return factor;
}

/// The dot products of rows of `left` with rows of `right`. Every kernel sums them in this order.
template <class T, int kSlices, int kColumns, int kLeftRows, int kRightRows>
__device__ __forceinline__ void dot_rows(Accumulator<kColumns> (&dots)[kSlices],
                                         const Tile<T, kLeftRows>& left, int left_row,
                                         const Tile<T, kRightRows>& right, int right_row) {
  unrolled<kSlices>([&](int slice) { dots[slice] = {}; });
  int channel = 0;
#pragma unroll 1
  do {
    multiply_add<kGroup / kDepth<T>>(dots, along_rows<Side::kLeft>(left, left_row, channel),
                                     along_rows<Side::kRight>(right, right_row, channel));
  } while ((channel += kGroup) < left.channels);
}

/// Writes the thread's share of one of its rows, as far as the row has `channels`.
template <class T>
__device__ __forceinline__ void store_row(T* row, int channels, const Accumulator<kGroup>& sums,
                                          int half, float factor) {
  unrolled<kGroup / 8>([&](int eighth) {
    const int i = 4 * eighth + 2 * half;
    if (column_of(lane(), i) >= channels) return;
    // Adding zero makes a zero positive, whatever sign the hidden terms gave it.
    store_two(row + column_of(lane(), i), fmaf(sums.at[i], factor, 0.0F),
              fmaf(sums.at[i + 1], factor, 0.0F));
  });
}

}  // namespace maskfuse::cuda::sm80
