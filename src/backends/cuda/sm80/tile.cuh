// Tiles in shared memory, and the copies that fill them.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "backends/cuda/mma/registers.cuh"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/launch.cuh"
#include "backends/cuda/sm80/arguments.h"

namespace maskfuse::cuda::sm80 {

inline constexpr int kPanelChunks = kPanelBytes / kChunkBytes;

/// What is worked out from the result is not kept from an earlier round of the main loop. The
/// compiler would otherwise keep the addresses of every option, in registers that it does not have.
__device__ inline int afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ inline int own_warp() { return afresh(threadIdx.x / kWarpSize); }
__device__ inline int own_lane() { return afresh(lane()); }

__device__ inline void copy_chunk(const void* global, void* shared, bool present = true) {
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*static_cast<const uint4*>(global),
                                                     *static_cast<uint4*>(shared), present);
}

/// For this thread's own. CuTe's wrapper alone would let the compiler move reads ahead of it.
__device__ inline void wait_for_copies() {
  cute::cp_async_wait<0>();
  asm volatile("" ::: "memory");
}

/// A row in global memory. One that is not present is not read, and arrives as zeros.
template <class T>
struct Source {
  const T* row;
  bool present;
};

/// kRows rows of any width, as panels 128 bytes wide. A row's chunks are permuted by its low bits,
/// so that eight rows of one column lie in different banks.
template <class T, int kRows>
struct Tile {
  static constexpr int kPerChunk = kChunkBytes / sizeof(T);

  std::byte* bytes;
  int channels;

  __device__ int panels() const { return ceil_div(channels, kPanelChunks * kPerChunk); }
  __device__ std::byte* end() const { return bytes + panels() * kRows * kPanelBytes; }

  /// The chunk at (row + lane_row, index + lane_index), where `row` is a multiple of 8 and the two
  /// indices have no bit in common. What depends on the lane is then one register for all chunks.
  __device__ uint4& chunk(uint32_t row, uint32_t index, uint32_t lane_row,
                          uint32_t lane_index = 0) const {
    const uint32_t own = lane_row * kPanelBytes + (lane_row % 8 ^ lane_index) * kChunkBytes;
    return *reinterpret_cast<uint4*>(bytes + (index / kPanelChunks * kRows + row) * kPanelBytes +
                                     (own ^ index % kPanelChunks * kChunkBytes));
  }

  /// Likewise an element, where `column` is a multiple of 8 and `lane_column` is less.
  __device__ T* element(uint32_t row, uint32_t column, uint32_t lane_row,
                        uint32_t lane_column) const {
    return reinterpret_cast<T*>(
               &chunk(row, column / kPerChunk, lane_row, lane_column / kPerChunk)) +
           lane_column % kPerChunk;
  }

  /// Calls body(chunk, i, channel) for the lane's share of 16 rows, the ith of which is row 4i +
  /// lane / 8.
  template <class Body>
  __device__ __forceinline__ void for_own_chunks(int first, const Body& body) const {
    const uint32_t own = own_lane();
#pragma unroll 1
    for (int panel = 0; panel < panels(); ++panel) {
      unrolled<4>([&](int i) {
        body(chunk(first + i / 2 * 8, panel * kPanelChunks, i % 2 * 4 + own / 8, own % 8), i,
             static_cast<int>(panel * kPanelChunks + own % 8) * kPerChunk);
      });
    }
  }

  /// The warp begins to copy source_of(0 … 15) to the rows from `first` on.
  template <class SourceOf>
  __device__ __forceinline__ void load(int first, const SourceOf& source_of) const {
    const uint32_t own = own_lane();
    Source<T> sources[4];
    unrolled<4>([&](int i) {
      sources[i] = source_of(4 * i + own / 8);
      sources[i].row += own % 8 * kPerChunk;
    });
    for_own_chunks(first, [&](uint4& to, int i, int channel) {
      copy_chunk(sources[i].row, &to, sources[i].present && channel < channels);
      sources[i].row += kPanelChunks * kPerChunk;
    });
  }

  /// The same for 16 rows of k or v, from wherever the call's store has them.
  __device__ __forceinline__ void load_keys(int first, const Call& call, const ConstView& array,
                                            const RowIndex& key, int channel = 0) const {
    static_assert(kKeyGroup == kWarpRows);
    const KeyStore& store = call.store;
    KeyPlace place = {key.sample, key.row};
    int begin = 0;
    int end = call.keys - key.row;
    if (store.kind != KeyStore::Kind::kStrided && end > 0) {
      place = store.place(key.sample, key.row);
      if (place.slab < 0 || place.slab >= store.slabs || place.row <= -kKeyGroup ||
          place.row >= store.slab_rows) {
        place = {};
        end = 0;
      }
      begin = static_cast<int>(max(-place.row, int64_t{0}));
      end = static_cast<int>(min(store.slab_rows - place.row, int64_t{end}));
    }
    const T* const rows = address_of<const T>(array, place.slab, key.head, place.row) + channel;
    load(first, [&](int row) {
      return Source<T>{rows + row * array.strides[2], row >= begin && row < end};
    });
  }
};

}  // namespace maskfuse::cuda::sm80
