#pragma once

// Marks the few functions that host code and CUDA kernels share.
#ifdef __CUDACC__
#define MASKFUSE_PORTABLE __host__ __device__ __forceinline__
#else
#define MASKFUSE_PORTABLE inline
#endif

namespace maskfuse {

template <class Int>
MASKFUSE_PORTABLE constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

template <class Int>
MASKFUSE_PORTABLE constexpr Int round_up(Int value, Int multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace maskfuse
