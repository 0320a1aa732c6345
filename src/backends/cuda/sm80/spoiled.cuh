// A hidden pair has weight 0, but 0 · NaN is NaN. So where pairs are hidden, numbers that would
// spoil a product are taken out of shared memory, and reach the rows that see them another way.
#pragma once

#include "backends/cuda/sm80/tile.cuh"

namespace maskfuse::cuda::sm80 {

/// Sets the sign bit of each number in the word that is NaN or infinite, or for a float, whose
/// high part would be. The other bits mean nothing.
template <class T>
__device__ uint32_t overflow(uint32_t word) {
  if constexpr (sizeof(T) == 4) {
    return (word & 0x7FFFFFFFU) + 0x00801000U;
  } else {
    constexpr uint32_t kExponents = Pair<T>::kExponents;
    return (word & kExponents) + (kExponents & ~(kExponents << 1));
  }
}

template <class T>
__device__ bool is_spoiled(const uint4& chunk) {
  constexpr uint32_t kSigns = sizeof(T) == 4 ? 0x80000000U : 0x80008000U;
  return ((overflow<T>(chunk.x) | overflow<T>(chunk.y) | overflow<T>(chunk.z) |
           overflow<T>(chunk.w)) &
          kSigns) != 0;
}

/// The word with zeros for those numbers.
template <class T>
__device__ uint32_t cleared(uint32_t word) {
  if constexpr (sizeof(T) == 4) {
    return overflow<T>(word) >> 31 != 0 ? 0 : word;
  } else {
    return word & ~non_finite<T>(word);
  }
}

/// Adds the spoiled values to the sums of those of a slice's rows that see them. Bit i of `seen` is
/// set if the thread's element i is visible.
template <class T, int kKeys, int kGroups, int kSlices>
__device__ __forceinline__ void add_spoiled(Accumulator<kGroup> (&sums)[kGroups][kSlices],
                                            int slice, uint32_t seen,
                                            const Tile<T, kKeys>& values) {
  const auto if_spoiled = [](float value) {
    return cleared<float>(__float_as_uint(value)) == 0 ? 2 * value : 0.0F;
  };
#pragma unroll 1
  for (uint32_t key = 0; key < kKeys; ++key) {
    const uint32_t sees =
        __shfl_sync(kWholeWarp, seen, key % 8 / 2, kQuad) >> (key / 8 * 4 + key % 2);
    unrolled<kGroups>([&](int group) {
      if (group * kGroup >= values.channels) return;
      unrolled<kGroup / 8>([&](int eighth) {
        const float2 two = load_two(
            values.element(0, group * kGroup + 8 * eighth, key, column_of(values.lane, 0)));
        unrolled<4>([&](int i) {
          if ((sees >> 2 * half_of(i) & 1) == 0) return;
          sums[group][slice].at[4 * eighth + i] += if_spoiled(i % 2 == 0 ? two.x : two.y);
        });
      });
    });
  }
}

/// For backward, by one thread. A spoiled key becomes zeros and its value NaN, which reaches the
/// gradients through the visible pairs alone.
template <class T, int kKeys>
__device__ void move_spoiled_key(const Tile<T, kKeys>& keys, const Tile<T, kKeys>& values,
                                 int key) {
  const int chunks = keys.channels / keys.kPerChunk;
  bool spoiled = false;
#pragma unroll 4
  for (int index = 0; index < chunks; ++index) spoiled |= is_spoiled<T>(keys.chunk(0, index, key));
  if (!spoiled) return;
#pragma unroll 1
  for (int index = 0; index < chunks; ++index) keys.chunk(0, index, key) = {};
  values.chunk(0, 0, key).x = ~0U;
}

}  // namespace maskfuse::cuda::sm80
