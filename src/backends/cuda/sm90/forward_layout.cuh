// What the producer and the consumers of the forward kernel share.
#pragma once

#include "backends/cuda/sm90/keys.cuh"

namespace maskfuse::cuda::sm90 {

/// A task, as the producer hands it over with its queries.
struct ForwardJob {
  enum class Kind : int32_t {
    kFirstTry,
    kRetry,  ///< The first try gave NaN or Inf, perhaps from hidden values. See non_finite.cuh.
    kPause,  ///< There is no new task, but an earlier one may yet need a retry.
    kStop
  };

  Kind kind;
  int32_t sample;
  int32_t head;   ///< The first, where a job has several.
  int32_t block;  ///< Of queries; for decoding, the part of the keys.
  int32_t tiles;
  int32_t spoiled;  ///< Set by the consumers, to ask for a retry.
};

struct KeyTile {
  int32_t block;
  int32_t partial;
};

template <class Element, int kHeadSize, bool kWithOptions, bool kDecoding>
struct ForwardLayout {
  using T = Element;
  static constexpr int kChannels = kHeadSize;
  static constexpr bool kOptions = kWithOptions;
  static constexpr bool kDecode = kDecoding;

  static constexpr int kRows = kDecode ? kDecodeRows : kForwardQueries;
  static constexpr int kGroups = kRows / kGroupRows;
  static constexpr int kThreads = (1 + kGroups) * kGroupThreads;

  // As many as shared memory holds.
  static constexpr int kJobs = kDecode ? 2 : kChannels == 64 ? 4 : 3;
  static constexpr int kStages = (kDecode ? 3 : 2) * 128 / kChannels;

  using Keys = Tile<T, kTileKeys, kChannels>;

  struct Shared {
    Tile<T, kRows, kChannels> q[kJobs];  ///< A job's output leaves by the same tile.
    Keys k[kStages];
    Keys v[kStages];
    ForwardJob jobs[kJobs];
    KeyTile key_tiles[kStages];
    Ring<kJobs> job_ring;
    Ring<kStages> k_ring;
    Ring<kStages> v_ring;
    Barrier v_to_clean;
  };

  /// The query in a row of a job's tile. Its `row` is past the last if there is none.
  __device__ static RowIndex query_in(const ForwardArguments& arguments, const ForwardJob& job,
                                      int row) {
    if (!kDecode) return {job.sample, job.head, job.block * kRows + row};
    const int32_t queries = arguments.call.queries;
    if (row >= arguments.split.heads * queries) return {job.sample, job.head, queries};
    return {job.sample, job.head + row / queries, row % queries};
  }

  __device__ static Row plan_row(const ForwardArguments& arguments, const RowIndex& query) {
    if (query.row >= arguments.call.queries) return {};
    return arguments.schedule.plan.row(query.sample, query.head, query.row);
  }

  /// Where a query's result goes in `arguments.out`.
  __device__ static RowIndex result_of(const ForwardArguments& arguments, const ForwardJob& job,
                                       RowIndex query) {
    if (kDecode) query.row += job.block * arguments.call.queries;
    return query;
  }

  __device__ static float2& sums_of(const ForwardArguments& arguments, const RowIndex& result) {
    return arguments.split.sums_of(arguments.out, result.sample, result.head, result.row);
  }

  /// The tiles of keys that a job visits.
  class Path {
   public:
    __device__ Path(const ForwardArguments& arguments, const ForwardJob& job)
        : strip_(arguments.schedule.by_query.of(job.sample, job.head, kDecode ? 0 : job.block)),
          first_(job.block * kStretchTiles) {}

    __device__ int32_t tiles() const {
      int32_t total = 0;
#pragma unroll 1
      for (const TileRun run : strip_) total += own_before(run.end) - own_before(run.begin);
      return total;
    }

    template <class Body>
    __device__ __forceinline__ void for_each(const Body& body) const {
#pragma unroll 1
      for (const TileRun run : strip_) {
#pragma unroll 1
        for (int32_t own = own_before(run.begin); own < own_before(run.end); ++own) {
          const int32_t dealt = own / kStretchTiles * kRound + first_ + own % kStretchTiles;
          body(KeyTile{kDecode ? dealt : own, run.partial});
        }
      }
    }

   private:
    static constexpr int32_t kRound = kMaxParts * kStretchTiles;

    /// How many of the tiles before `block` belong to the job's part.
    __device__ int32_t own_before(int32_t block) const {
      if (!kDecode) return block;
      return block / kRound * kStretchTiles + max(0, min(block % kRound - first_, kStretchTiles));
    }

    Strip strip_;
    int32_t first_;
  };
};

}  // namespace maskfuse::cuda::sm90
