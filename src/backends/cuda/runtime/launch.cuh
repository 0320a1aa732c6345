#pragma once

#include <algorithm>

#include "backends/cuda/runtime/session.h"
#include "core/portable.h"
#include "core/text.h"

namespace maskfuse::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

struct Grid {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
};

/// Queues a kernel on the session's stream. A grid of no blocks does nothing.
template <class... Parameters, class... Arguments>
void launch(const Session& session, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) {
    fail("maskfuse: the call needs ", grid.blocks, " thread blocks, and CUDA allows ", INT32_MAX,
         "; split the batch");
  }
  if (grid.shared_bytes > 0) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(grid.shared_bytes)),
          "reserving shared memory");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(grid.blocks);
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = session.stream();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// A grid with a warp for each of `count` things, which `warp_number` tells apart.
inline Grid warps(int64_t count) {
  constexpr int kWarps = 8;
  return {ceil_div<int64_t>(count, kWarps), kWarps * kWarpSize};
}

__device__ inline int64_t warp_number() {
  return (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kWarpSize;
}

__device__ inline int lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }

/// Combines `value` over each aligned set of kLanes lanes. All of them get the same bits.
template <int kLanes, class T, class Combine>
__device__ T across(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

template <int kLanes, class T>
__device__ T sum_across(T value) {
  return across<kLanes>(value, [](T left, T right) { return left + right; });
}

template <int kLanes, class T>
__device__ T max_across(T value) {
  return across<kLanes>(value, [](T left, T right) { return max(left, right); });
}

}  // namespace maskfuse::cuda
