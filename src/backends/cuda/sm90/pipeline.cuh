// How the warps of a thread block hand buffers to each other.
#pragma once

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>

#include "backends/cuda/runtime/launch.cuh"

namespace maskfuse::cuda::sm90 {

/// A warpgroup: the four warps that issue a product together. A block's first one is its producer.
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;

// Three groups start with 168 registers a thread. The producer then gives most of its own away.
inline constexpr int kProducerRegisters = 40;
inline constexpr int kConsumerRegisters = 232;

/// Tells the compiler that all lanes hold the same value.
template <class T>
__device__ T uniform(T value) {
  return __shfl_sync(kWholeWarp, value, 0);
}

using Barrier = cutlass::arch::ClusterTransactionBarrier;

/// Waits until `threads` threads have come to, or passed, the hardware barrier `id`.
__device__ inline void meet(int id, int threads) { cutlass::arch::NamedBarrier::sync(threads, id); }
__device__ inline void pass(int id, int threads) {
  cutlass::arch::NamedBarrier::arrive(threads, id);
}

/// A place in a ring of kSize buffers.
template <int kSize>
struct Cursor {
  int index = 0;
  uint32_t lap = 0;

  __device__ void advance() {
    if (++index < kSize) return;
    index = 0;
    lap ^= 1;
  }
};

/// The barriers of kSize buffers that a producer fills, and consumers drain, in turn.
template <int kSize>
class Ring {
 public:
  __device__ void init(int producer_arrivals, int consumer_warps) {
    for (int index = 0; index < kSize; ++index) {
      filled_[index].init(producer_arrivals);
      drained_[index].init(consumer_warps);
    }
  }

  __device__ Barrier& filled(Cursor<kSize> at) { return filled_[at.index]; }
  __device__ void wait_filled(Cursor<kSize> at) { filled_[at.index].wait(at.lap); }
  __device__ void wait_drained(Cursor<kSize> at) { drained_[at.index].wait(at.lap ^ 1); }

  /// Called by a whole warp.
  __device__ void release(int index) {
    __syncwarp();
    if (lane() == 0) drained_[index].arrive();
  }

 private:
  Barrier filled_[kSize];
  Barrier drained_[kSize];
};

template <class Shared>
__device__ Shared& dynamic_shared() {
  static_assert(sizeof(Shared) <= 227 * 1024);
  extern __shared__ __align__(1024) std::byte bytes[];
  return *reinterpret_cast<Shared*>(bytes);
}

}  // namespace maskfuse::cuda::sm90
