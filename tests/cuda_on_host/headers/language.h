// CUDA C++ itself: its keywords, built-in variables, vector types and intrinsics.
#pragma once

#include <math.h>  // Unlike <cmath>, it has the overloads for float outside std, as CUDA does.
#include <stdlib.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#undef __noinline__
#define __noinline__

struct dim3 {
  unsigned x = 1;
  dim3(unsigned count = 1) : x(count) {}
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

inline constexpr int kLanes = 32;
inline constexpr int kAllThreads = 0;

/// What new memory holds: NaN in every floating type.
inline constexpr std::byte kUnwritten{0xFF};

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& kernel);
void enter(const char* kernel);

std::byte* dynamic_shared();
void* shared_variable(int line, size_t bytes);

template <class T>
T& shared(int line) {
  return *static_cast<T*>(shared_variable(line, sizeof(T)));
}

/// Waits for the whole warp, and gives each lane's value.
const uint64_t* exchange(const char* instruction, uint64_t value);
void sync_warp();
void barrier(int id, int threads, bool wait);

/// An atomic load, and an atomic exchange.
uint32_t poll(const uint32_t& counter);
uint32_t replace(uint32_t& counter, uint32_t value);

template <class T>
T from_lane(T value, unsigned lane) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  return std::bit_cast<T>(static_cast<Bits>(exchange("shfl", std::bit_cast<Bits>(value))[lane]));
}

template <class Combine>
int reduce(int value, const Combine& combine) {
  const uint64_t* const values = exchange("redux", value);
  auto result = static_cast<int>(values[0]);
  for (int lane = 1; lane < kLanes; ++lane)
    result = combine(result, static_cast<int>(values[lane]));
  return result;
}

/// Keeps the compiler from fusing the operation that gave `value` with the next.
template <class Real>
Real rounded(Real value) {
  const volatile Real stored = value;
  return stored;
}

}  // namespace stand_in

template <class T>
T max(T left, T right) {
  return left != left || right > left ? right : left;  // NOLINT(misc-redundant-expression)
}
template <class T>
T min(T left, T right) {
  return left != left || right < left ? right : left;  // NOLINT(misc-redundant-expression)
}

// The kernels name the whole warp in every mask.
inline void __syncwarp() { stand_in::sync_warp(); }
inline void __syncthreads() { stand_in::barrier(0, stand_in::kAllThreads, true); }
inline int __syncthreads_or(bool vote) {
  int& any = stand_in::shared<int>(0);
  any = 0;
  __syncthreads();
  any |= int{vote};
  __syncthreads();
  const int result = any;
  __syncthreads();
  return result;
}

template <class T>
T __shfl_sync(unsigned, T value, int lane, int width = stand_in::kLanes) {
  return stand_in::from_lane(value, threadIdx.x % stand_in::kLanes / width * width + lane % width);
}
template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return stand_in::from_lane(value, threadIdx.x % stand_in::kLanes ^ distance);
}

inline uint32_t __ballot_sync(unsigned, bool vote) {
  return stand_in::reduce(uint32_t{vote} << threadIdx.x % stand_in::kLanes, std::bit_or());
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) == mask; }
inline int __reduce_add_sync(unsigned, int value) { return stand_in::reduce(value, std::plus()); }
inline int __reduce_min_sync(unsigned, int value) { return stand_in::reduce(value, min<int>); }
inline int __reduce_max_sync(unsigned, int value) { return stand_in::reduce(value, max<int>); }

inline void atomicAdd(float* sum, float term) { *sum += term; }
inline uint32_t atomicInc(uint32_t* counter, uint32_t last) {
  return stand_in::replace(*counter, *counter >= last ? 0 : *counter + 1);
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
template <class T>
T __ldcs(const T* address) {
  return *address;
}
template <class T>
void __stcs(T* address, T value) {
  *address = value;
}

inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __clz(uint32_t bits) { return std::countl_zero(bits); }
inline int __ffsll(uint64_t bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }
inline int __ffs(uint32_t bits) { return __ffsll(bits); }

inline uint32_t __vsetne4(uint32_t left, uint32_t right) {
  uint32_t result = 0;
  for (int bit = 0; bit < 32; bit += 8)
    result |= uint32_t{((left ^ right) >> bit & 0xFF) != 0} << bit;
  return result;
}
inline uint32_t __vcmpeq2(uint32_t left, uint32_t right) {
  const uint32_t differing = left ^ right;
  return ((differing & 0xFFFF) == 0 ? 0xFFFF : 0) | (differing >> 16 == 0 ? 0xFFFF0000 : 0);
}

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }

inline float __fmul_rn(float left, float right) { return stand_in::rounded(left * right); }
inline double __dmul_rn(double left, double right) { return stand_in::rounded(left * right); }
inline float __fdividef(float left, float right) { return left / right; }
#define __logf logf  // The C library declares the name for itself.
