// A warpgroup's 64-row tiles in registers. fragment.h says which elements each thread has.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cutlass/numeric_types.h>

#include <cstdint>

#include "backends/cuda/mma/fragment.h"

namespace maskfuse::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Forward and backward share this, so that their scores have the same bits.
__device__ inline float with_alibi(float element, float slope, int32_t query, int32_t key) {
  return fmaf(-slope, fabsf(static_cast<float>(query - key)), element);
}

/// −inf hides, even NaN.
__device__ inline float with_bias(float element, float bias) {
  return bias == -INFINITY ? bias : element + bias;
}

/// Two 16-bit numbers in one register.
template <class T>
struct Pair;

template <>
struct Pair<cutlass::bfloat16_t> {
  using Native = __nv_bfloat162;
  static constexpr uint32_t kExponents = 0x7F807F80;
  __device__ static Native of(float low, float high) { return __floats2bfloat162_rn(low, high); }
};

template <>
struct Pair<cutlass::half_t> {
  using Native = __half2;
  static constexpr uint32_t kExponents = 0x7C007C00;
  __device__ static Native of(float low, float high) { return __floats2half2_rn(low, high); }
};

template <class T>
__device__ uint32_t pack(float low, float high) {
  const auto pair = Pair<T>::of(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

template <class T>
__device__ float2 unpack(uint32_t bits) {
  const auto& pair = reinterpret_cast<const typename Pair<T>::Native&>(bits);
  return {__low2float(pair), __high2float(pair)};
}

/// Two neighbouring elements of an array, aligned as a pair.
template <class T>
__device__ float2 load_two(const T* first) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return *reinterpret_cast<const float2*>(first);
  } else {
    return unpack<T>(*reinterpret_cast<const uint32_t*>(first));
  }
}

template <class T>
__device__ void store_two(T* first, float low, float high) {
  if constexpr (sizeof(T) == sizeof(float)) {
    *reinterpret_cast<float2*>(first) = {low, high};
  } else {
    *reinterpret_cast<uint32_t*>(first) = pack<T>(low, high);
  }
}

/// Ones in each half of a pair that is NaN or infinite.
template <class T>
__device__ uint32_t non_finite(uint32_t pair) {
  return __vcmpeq2(pair & Pair<T>::kExponents, Pair<T>::kExponents);
}

/// Calls body(i) for i = 0 … kCount − 1, unrolled, so that arrays which it indexes stay in
/// registers.
template <int kCount, class Body>
__device__ __forceinline__ void unrolled(const Body& body) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) body(i);
}

template <int kColumns>
struct Accumulator {
  static constexpr int kCount = kColumns / 2;
  float at[kCount];

  /// Calls body(element, index).
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) {
    unrolled<kCount>([&](int i) { body(at[i], i); });
  }

  /// Keeps the compiler from moving uses of the registers across a product's start or end.
  __device__ void pin() {
    for_each([](float& element, int) { asm volatile("" : "+f"(element)::"memory"); });
  }
};

/// Overwrites the elements that `bits` do not show. In the bits' order, one instruction tests
/// seven.
template <int kColumns, class Bits>
__device__ __forceinline__ void hide(Accumulator<kColumns>& tile, const Bits& bits, float fill) {
  unrolled<8 * sizeof bits.words>([&](int i) {
    const int own = Bits::element_of(i / 32, i % 32);
    if (own < tile.kCount && (bits.words[i / 32] & 1U << i % 32) == 0) tile.at[own] = fill;
  });
}

/// Rounded to 16 bits: what a product takes as its left factor, and what is stored.
template <class T, int kColumns>
struct Rounded {
  static constexpr int kCount = kColumns / 4;
  uint32_t pairs[kCount];

  __device__ void assign(const Accumulator<kColumns>& values) {
    unrolled<kCount>([&](int i) { pairs[i] = pack<T>(values.at[2 * i], values.at[2 * i + 1]); });
  }

  __device__ bool has_non_finite() const {
    using Native = typename Pair<T>::Native;
    const Native zero = Pair<T>::of(0.0F, 0.0F);
    Native poison[2] = {zero, zero};
    unrolled<kCount>([&](int i) {
      poison[i % 2] = __hfma2(reinterpret_cast<const Native&>(pairs[i]), zero, poison[i % 2]);
    });
    return !__hbeq2(poison[0], poison[1]);
  }

  __device__ void pin() {
    unrolled<kCount>([&](int i) { asm volatile("" : "+r"(pairs[i])::"memory"); });
  }
};

}  // namespace maskfuse::cuda
