#pragma once

#include "backends/cuda/mma/registers.cuh"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda {

/// The softmax of a thread's two rows, a tile at a time. A score is an element times a positive
/// unit. A row's bits depend on no other row.
struct Softmax {
  float peak[2] = {-kInfinity<float>, -kInfinity<float>};
  float total[2] = {};  ///< This thread's share.
  float shrink[2];      ///< What the last tile's new peaks do to earlier weights.

  /// Turns elements into exp(score − peak). With kExact, the peak is always subtracted first.
  template <bool kExact = false, int kColumns>
  __device__ __forceinline__ void take(Accumulator<kColumns>& tile, float log2_unit) {
    // Two chains for each row, so that neighbouring instructions are independent.
    float tops[4] = {peak[0], peak[0], peak[1], peak[1]};
    tile.for_each([&](float element, int i) { tops[i % 4] = fmaxf(tops[i % 4], element); });

    float base[2];
    float offset[2];
    unrolled<2>([&](int half) {
      const float top = max_across<kQuad>(fmaxf(tops[2 * half], tops[2 * half + 1]));
      base[half] = top == -kInfinity<float> ? 0.0F : top;
      shrink[half] = fast_exp2((peak[half] - base[half]) * log2_unit);
      offset[half] = base[half] * log2_unit;
      peak[half] = top;
    });

    // One fused multiply-add gives the exponent, off by the offset's rounding. Where that would be
    // more than a trifle, the peak is subtracted first.
    constexpr float kLargeOffset = kExact ? 0.0F : 0x1p12F;
    if (__any_sync(kWholeWarp, fmaxf(fabsf(offset[0]), fabsf(offset[1])) > kLargeOffset)) {
      unrolled<2>([&](int half) {
        (fabsf(offset[half]) > kLargeOffset ? offset[half] : base[half]) = 0.0F;
      });
      tile.for_each([&](float& element, int i) { element -= base[half_of(i)]; });
    }

    float sums[4] = {};
    tile.for_each([&](float& element, int i) {
      element = fast_exp2(fmaf(element, log2_unit, -offset[half_of(i)]));
      sums[i % 4] = i < 4 ? element : sums[i % 4] + element;
    });
    unrolled<2>([&](int half) {
      total[half] = fmaf(total[half], shrink[half], sums[2 * half] + sums[2 * half + 1]);
    });
  }
};

}  // namespace maskfuse::cuda
