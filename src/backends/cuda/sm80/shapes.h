// The tiles that the kernels are built for. Head sizes are loop bounds, so there are few.
#pragma once

#include <array>
#include <cstddef>

#include "backends/cuda/mma/fragment.h"

namespace maskfuse::cuda::sm80 {

inline constexpr int kTileKeys = 64;  ///< Of the schedule's tiles, where a kernel's have fewer.
inline constexpr int kGroup = 32;     ///< Products skip the channels past a head's in such groups.
inline constexpr int kChunkBytes = 16;  ///< What a thread copies at once.
inline constexpr int kPanelBytes = 128;
inline constexpr int kMostChannels = 256;  ///< Of a head, but for decoding.

/// The bytes that a row takes in shared memory.
MASKFUSE_PORTABLE constexpr int row_bytes(int channels, int element_bytes) {
  return round_up(channels * element_bytes, kPanelBytes);
}

/// What is the same for a whole thread block lies in shared memory, to spare registers.
inline constexpr int kJobBytes = 128;

struct Footprint {
  int warps;
  size_t shared_bytes;
};

/// A warp has `slices` × 16 queries, and takes `keys` keys at a time.
struct ForwardShape {
  int element_bytes;
  int slices;
  int keys;
  int channels;  ///< Of the values, in one thread block.
  int most_warps;
  int blocks;  ///< On a multiprocessor, so that it has eight warps to switch between.
  bool decodes;

  constexpr int warp_rows() const { return slices * kWarpRows; }

  constexpr size_t shared_bytes(int warps, int head_size, int value_size) const {
    const int rows = warps * warp_rows();
    return kJobBytes + (rows + keys) * row_bytes(head_size, element_bytes) +
           round_up<size_t>(rows * sizeof(uint32_t), kPanelBytes) +
           keys * row_bytes(value_size < channels ? value_size : channels, element_bytes);
  }

  bool operator==(const ForwardShape&) const = default;
};

/// A call takes the first that is wide enough and has room for its blocks, or else its dtype's
/// last.
inline constexpr std::array<ForwardShape, 3> kForwardShapes = {
    {{2, 2, 64, 128, 4, 2, false}, {2, 1, 32, 256, 8, 1, true}, {4, 1, 32, 128, 8, 1, true}}};

/// A thread block keeps `keys` keys, and takes `queries` queries at a time.
struct BackwardShape {
  int element_bytes;
  int queries;
  int keys;
  int channels;  ///< The largest head size.

  constexpr int warps() const { return queries / 8; }
  constexpr int tile_keys() const { return keys > kTileKeys ? keys : kTileKeys; }

  constexpr size_t shared_bytes(int head_size, int value_size) const {
    return (queries + keys) *
               (row_bytes(head_size, element_bytes) + row_bytes(value_size, element_bytes)) +
           queries * (2 * row_bytes(keys, element_bytes) + kChunkBytes) + kJobBytes;
  }

  bool operator==(const BackwardShape&) const = default;
};

/// A call takes the first that is wide enough and fits the card's shared memory.
inline constexpr std::array<BackwardShape, 5> kBackwardShapes = {
    {{2, 64, 128, 128}, {2, 64, 64, 256}, {2, 32, 32, 256}, {4, 64, 64, 128}, {4, 32, 32, 256}}};

}  // namespace maskfuse::cuda::sm80
