// What the kernels of the backward pass share.
//
// A thread block keeps a tile of keys and values, sums their gradients in registers, and visits the
// tiles of queries that see them. Its products are transposed: rows are keys, columns are queries.
// The gradient of the queries is summed in float32 scratch memory.
#pragma once

#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm90/keys.cuh"

namespace maskfuse::cuda::sm90 {

inline constexpr int kBackwardGroups = kTileKeys / kGroupRows;
inline constexpr int kBackwardWarps = kBackwardGroups * kGroupWarps;
inline constexpr int kBackwardThreads = (1 + kBackwardGroups) * kGroupThreads;

/// The hardware barriers. Each consumer group has one of its own, from kOwnGroup on.
enum BackwardBarrier { kProducers, kConsumers, kOwnGroup };

/// For each query of a tile, in the order of `slot_of`.
template <int kQueries>
struct alignas(16) QueryNumbers {
  float peak[kQueries];      ///< Taken from each element first. 0 unless the lse is too large.
  float log2_lse[kQueries];  ///< Of what is then left. +inf for a row that sees nothing.
  float baseline[kQueries];  ///< out · d out − d lse
  int32_t position[kQueries];
  uint32_t dropout_stream[kQueries];
  int32_t has_peaks;
};

/// The tile of queries that has an entry in the scratch memory.
struct QueryBlock {
  int32_t sample;
  int32_t head;
  int32_t block;
  bool visited;

  __device__ QueryBlock(const Call& call, const Strips& by_query, uint32_t entry) {
    const uint32_t slice = entry / by_query.blocks;
    sample = slice / call.heads;
    head = slice % call.heads;
    block = entry % by_query.blocks;
    visited = !by_query.of(sample, head, block).empty();
  }
};

/// A tile of d q, as the consumers hold it: each group has 64 × 64, which lie side by side at head
/// size 128, and one above the other at 64.
struct QuerySums {
  float4 at[kBackwardWarps][8][kWarpSize];
};

/// Has an entry for each tile of queries of each sample and head.
template <int kQueries>
struct BackwardScratch {
  QuerySums* sums;
  QueryNumbers<kQueries>* numbers;
  uint32_t (*turns)[kBackwardWarps];  ///< How many blocks of keys have added to each warp's sums.

  __device__ static int32_t entry(const BackwardArguments& arguments, int32_t sample, int32_t head,
                                  int32_t block) {
    return (sample * arguments.call.heads + head) * arguments.schedule.by_query.blocks + block;
  }
};

struct BackwardJob {
  int32_t sample;
  int32_t kv_head;
  int32_t block;
  int32_t tiles;  ///< 0 tells the consumers to stop.
  Word unseen[kBackwardGroups];
};

template <int kQueries>
struct alignas(16) QueryTile {
  int32_t entry;
  int32_t partial;
  int32_t turn;  ///< In deterministic order: how many blocks of keys come first.
  int32_t head;

  // For a partial tile: the queries that see nothing in it, and each warp's keys that each sees.
  alignas(8) uint32_t blind[kQueries / 32];
  alignas(16) uint16_t bits[kBackwardWarps][kQueries];
};

template <class Element, int kHeadSize, bool kWithOptions>
struct BackwardLayout {
  using T = Element;
  static constexpr int kDepth = kHeadSize;
  static constexpr int kChannels = round_up(kHeadSize, kPanelColumns);
  static constexpr bool kOptions = kWithOptions;
  static constexpr int kQueries = backward_queries(kChannels);

  // As many as shared memory holds.
  static constexpr int kJobs = kChannels == 64 ? 2 : 1;
  static constexpr int kStages = 2;

  using Scratch = BackwardScratch<kQueries>;
  using Keys = Tile<T, kTileKeys, kChannels>;
  using Queries = Tile<T, kQueries, kChannels>;

  /// Tiles of queries use two of these in turn to show both groups all of d score. Meanwhile each
  /// warp's rows of the other carry its results out.
  using Exchange = Tile<T, kTileKeys, 128>;

  struct Shared {
    Keys k[kJobs];
    Keys v[kJobs];
    Queries q[kStages];
    Queries d_out[kStages];
    Exchange exchange[2];
    QueryNumbers<kQueries> numbers[kStages];
    QueryTile<kQueries> query_tiles[kStages];
    BackwardJob jobs[kJobs];
    Ring<kJobs> job_ring;
    Ring<kStages> query_ring;
    uint32_t tickets[2];
  };
};

}  // namespace maskfuse::cuda::sm90
