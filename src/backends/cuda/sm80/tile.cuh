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
__device__ inline uint32_t own_thread() {
  uint32_t thread = threadIdx.x;
  asm volatile("" : "+r"(thread));
  return thread;
}

__device__ inline uint32_t own_warp() { return own_thread() / kWarpSize; }
__device__ inline int own_lane() { return static_cast<int>(own_thread() % kWarpSize); }

__device__ inline void copy_chunk(const void* global, void* shared, bool present = true) {
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*static_cast<const uint4*>(global),
                                                     *static_cast<uint4*>(shared), present);
}

/// For this thread's own. CuTe's wrapper alone would let the compiler move reads ahead of it.
__device__ inline void wait_for_copies() {
  cute::cp_async_wait<0>();
  asm volatile("" ::: "memory");
}

/// kRows rows of any width, as panels 128 bytes wide. A row's chunks are permuted by its low bits,
/// so that eight rows of one column lie in different banks.
template <class T, int kRows>
struct Tile {
  static constexpr int kPerChunk = kChunkBytes / sizeof(T);

  static constexpr int kPerPanel = kPanelChunks * kPerChunk;

  std::byte* bytes;
  int channels;
  uint32_t lane = own_lane();

  __device__ uint32_t size() const {
    return ceil_div<uint32_t>(channels, kPerPanel) * kRows * kPanelBytes;
  }
  __device__ std::byte* end() const { return bytes + size(); }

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

  /// Calls body(chunk, i, channel) for the lane's share of 16 rows: those that are 4i + lane / 8.
  template <class Body>
  __device__ __forceinline__ void for_own_chunks(int first, const Body& body) const {
    uint4* own[2] = {&chunk(first, 0, lane / 8, lane % 8),
                     &chunk(first, 0, lane / 8 + 4, lane % 8)};
#pragma unroll 1
    for (int channel = 0; channel < channels; channel += kPerPanel) {
      unrolled<4>([&](int i) { body(own[i % 2][i / 2 * 8 * kPanelChunks], i, channel); });
      unrolled<2>([&](int i) { own[i] += kRows * kPanelChunks; });
    }
  }

  /// Eight lanes begin to copy a row. One that is not present is not read, and arrives as zeros.
  __device__ __forceinline__ void load_row(int row, const T* from, bool present) const {
#pragma unroll 1
    for (int first = 0; first < channels; first += kPerPanel) {
      const int channel = first + lane % 8 * kPerChunk;
      copy_chunk(from + channel, &chunk(0, first / kPerChunk, row, lane % 8),
                 present && channel < channels);
    }
  }

  /// The same by the warp, for the 16 rows from `first` on, with a bit of `present` for each.
  __device__ __forceinline__ void load(int first, const T* from, int64_t stride,
                                       uint32_t present) const {
    const int own = lane % 8 * kPerChunk;
    const T* row = from + (lane / 8 * stride + own);
    for_own_chunks(first, [&](uint4& to, int i, int channel) {
      asm volatile("" : "+l"(row));  // Or it is kept as an index, and scaled each time.
      copy_chunk(row, &to, (present >> lane / 8 >> 4 * i & 1) != 0 && channel < channels - own);
      row += i < 3 ? 4 * stride : kPerPanel - 12 * stride;
    });
  }

  /// The same for 16 rows of k or v, from wherever the call's store has them.
  __device__ __forceinline__ void load_keys(int first, const Call& call, const ConstView& array,
                                            const RowIndex& key, int channel = 0) const {
    static_assert(kKeyGroup == kWarpRows);
    const KeyStore& store = call.store;
    KeyPlace place = {key.sample, key.row};
    const auto below = [](auto row) {
      return (1U << max(min(row, decltype(row){kKeyGroup}), decltype(row){0})) - 1;
    };
    uint32_t present = below(call.keys - key.row);
    if (store.kind != KeyStore::Kind::kStrided && present != 0) {
      place = store.place(key.sample, key.row);
      const bool exists = place.slab >= 0 && place.slab < store.slabs && place.row > -kKeyGroup;
      present &= exists ? below(store.slab_rows - place.row) & ~below(-place.row) : 0;
      if (present == 0) place = {};
    }
    load(first, address_of<const T>(array, place.slab, key.head, place.row) + channel,
         array.strides[2], present);
  }
};

}  // namespace maskfuse::cuda::sm80
