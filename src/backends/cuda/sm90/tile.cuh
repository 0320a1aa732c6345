// Tiles of 16-bit numbers in shared memory, and the copies that fill and empty them.
#pragma once

#include <cute/arch/copy_sm90_desc.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "backends/cuda/mma/registers.cuh"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/tensor_map.h"

namespace maskfuse::cuda::sm90 {

using CacheHint = cute::TMA::CacheHintSm90;

/// Makes this thread's writes to shared memory visible to TMA and the tensor cores.
__device__ inline void publish_shared() { cute::tma_store_fence(); }

/// For the thread that began copies out of shared memory: waits until their source may change.
__device__ inline void wait_for_store_reads() { cute::tma_store_wait<0>(); }

/// The same, until they have arrived.
__device__ inline void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

/// Begins to add floats in shared memory to those in global memory, each atomically.
__device__ inline void add_to_global(void* sums, const void* terms, uint32_t bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(sums),
      "r"(cute::cast_smem_ptr_to_uint(terms)), "r"(bytes)
      : "memory");
}

/// Orders this thread's own accesses to global memory with those of the copies that it begins.
__device__ inline void order_with_copies() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

/// Within a panel's row, the 16-byte chunks are permuted so that a column spreads over all banks.
template <class T, int kRows, int kColumns>
struct alignas(1024) Tile {
  static constexpr int kPanels = kColumns / kPanelColumns;
  static constexpr int kChunkColumns = sizeof(uint4) / sizeof(T);
  static constexpr int kPanelChunks = kPanelColumns / kChunkColumns;

  uint4 chunks[kPanels][kRows][kPanelChunks];

  /// Begins to copy in the rows from `first`. One thread calls this, having told the barrier how
  /// many bytes to expect. A map of fewer rows than the tile fills those from `to_row` on.
  __device__ void load(const CUtensorMap& map, const RowIndex& first, Barrier& arrived,
                       CacheHint hint = CacheHint::EVICT_NORMAL, int to_row = 0) {
    unrolled<kPanels>([&](int panel) {
      cute::SM90_TMA_LOAD_4D::copy(&map, reinterpret_cast<uint64_t*>(&arrived),
                                   static_cast<uint64_t>(hint), chunks[panel][to_row],
                                   panel * kPanelColumns, first.row, first.head, first.sample);
    });
  }

  /// Begins to bring the same rows into the L2 cache.
  __device__ static void prefetch(const CUtensorMap& map, const RowIndex& first) {
    unrolled<kPanels>([&](int panel) {
      cute::SM90_TMA_LOAD_4D::PREFETCH::copy(&map, panel * kPanelColumns, first.row, first.head,
                                             first.sample);
    });
  }

  /// Writes a warp's 16 rows, from `first_row` on.
  template <int kWidth>
  __device__ void write(int first_row, const Rounded<T, kWidth>& values) {
    const int row = first_row + lane() % kWarpRows;
    unrolled<kWidth / 16>([&](int step) {
      const int chunk = (2 * step % kPanelChunks + lane() / kWarpRows) ^ lane() % kPanelChunks;
      const uint32_t* const pairs = values.pairs + 4 * step;
      cute::SM90_U32x4_STSM_N::copy(
          pairs[0], pairs[1], pairs[2], pairs[3],
          reinterpret_cast<cute::uint128_t&>(chunks[2 * step / kPanelChunks][row][chunk]));
    });
  }

  /// Sends a warp's 16 rows to an array by way of the tile. Lane 0 begins the copies.
  template <int kWidth>
  __device__ void store(int first_row, const Rounded<T, kWidth>& values, const CUtensorMap& map,
                        const RowIndex& to) {
    write(first_row, values);
    publish_shared();
    __syncwarp();
    if (lane() != 0) return;
    unrolled<ceil_div(kWidth, kPanelColumns)>([&](int panel) {
      cute::SM90_TMA_STORE_4D::copy(&map, chunks[panel][first_row], panel * kPanelColumns, to.row,
                                    to.head, to.sample);
    });
    cute::tma_store_arrive();
  }

  /// A warpgroup clears those of 64 rows whose bit is set.
  __device__ void clear_rows(int first_row, uint64_t bits) {
    const int thread = threadIdx.x % kGroupThreads;
#pragma unroll 1
    for (int row = thread / kPanelChunks; row < 64; row += kGroupThreads / kPanelChunks) {
      if ((bits >> row & 1) == 0) continue;
      unrolled<kPanels>(
          [&](int panel) { chunks[panel][first_row + row][thread % kPanelChunks] = {}; });
    }
  }
};

/// `threads` threads, of which this is number `thread`, clear up to `rows` rows of a mappable
/// array, which has up to 128 columns, or with kWide 256.
template <bool kWide = false>
__device__ void clear_rows(const View& array, const RowIndex& first, int rows, int thread,
                           int threads) {
  constexpr int kChunkColumns = 8;
  const int lanes_per_row = kWide ? 32 : array.shape[3] > kPanelColumns ? 16 : 8;
  const int column = thread % lanes_per_row * kChunkColumns;
  if (column >= array.shape[3]) return;
  const int end = min(first.row + rows, static_cast<int>(array.shape[2]));
  uint16_t* const start = address_of<uint16_t>(array, first.sample, first.head, 0, column);
  for (int row = first.row + thread / lanes_per_row; row < end; row += threads / lanes_per_row) {
    __stcs(reinterpret_cast<uint4*>(start + row * array.strides[2]), uint4{});
  }
}

}  // namespace maskfuse::cuda::sm90
