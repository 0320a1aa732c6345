// What the producer and the consumers of the forward kernel share.
#pragma once

#include <type_traits>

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

struct JobAtEdge : ForwardJob {
  Corner corner;
};

struct KeyTile {
  int32_t block;
  int32_t partial;
};

/// A kernel on trial takes tiles that start at edges, and with its options, a bias.
template <class Element, int kHeadSize, bool kWithOptions, bool kDecoding,
          int kValueSize = kHeadSize, bool kOnTrial = false>
struct ForwardLayout {
  using T = Element;
  using Job = std::conditional_t<kOnTrial, JobAtEdge, ForwardJob>;
  static constexpr int kDepth = kHeadSize;
  static constexpr int kChannels = round_up(kHeadSize, kPanelColumns);
  static constexpr int kValues = kValueSize;
  static constexpr int kKeys = forward_keys(kChannels);
  static constexpr bool kOptions = kWithOptions;
  static constexpr bool kDecode = kDecoding;
  static constexpr bool kEdges = kOnTrial;
  static constexpr bool kBias = kOnTrial && kOptions;

  static constexpr int kRows = kDecode ? kDecodeRows : kForwardQueries;
  static constexpr int kGroups = kRows / kGroupRows;
  static constexpr int kThreads = (1 + kGroups) * kGroupThreads;

  // As many as shared memory holds.
  static constexpr int kJobs = kDecode ? 2 : kChannels == 64 ? 4 : kChannels == 128 ? 3 : 1;
  static constexpr int kStages = (kDecode ? 3 : 2) * (kChannels == 64 ? 2 : 1);

  struct Shared {
    Tile<T, kRows, kChannels> q[kJobs];  ///< A job's output leaves by the same tile.
    Tile<T, kKeys, kChannels> k[kStages];
    Tile<T, kKeys, round_up(kValues, kPanelColumns)> v[kStages];
    Job jobs[kJobs];
    KeyTile key_tiles[kStages];
    Ring<kJobs> job_ring;
    Ring<kStages> k_ring;
    Ring<kStages> v_ring;
    Barrier v_to_clean;
  };

  __device__ static Job job_of(const ForwardArguments& arguments, const Task& task) {
    const int32_t heads = kDecode ? arguments.split.heads : 1;
    Job job = {ForwardJob::Kind::kFirstTry, task.sample,
               task.kv_head * arguments.call.group + task.member * heads, task.block};
    if constexpr (kEdges) {
      const Schedule& schedule = arguments.schedule;
      const int64_t slice = schedule.by_query.slices.index(job.sample, job.head);
      job.corner = schedule.corners != nullptr
                       ? schedule.corners[slice * schedule.by_query.blocks + job.block]
                       : corner_of(arguments, ForwardJob(job));
    }
    return job;
  }

  __device__ static Corner corner_of(const ForwardArguments&, const JobAtEdge& job) {
    return job.corner;
  }
  __device__ static Corner corner_of(const ForwardArguments& arguments, const ForwardJob& job) {
    return {job.block * kRows, min((job.block + 1) * kRows, arguments.call.queries), 0};
  }

  __device__ static int32_t first_key(const ForwardArguments& arguments, const Job& job,
                                      int32_t block) {
    return corner_of(arguments, job).first_key + block * kKeys;
  }

  /// Which of the 64 keys from `first` on the row sees.
  __device__ static Word word_at(const ForwardArguments& arguments, Row row, uint32_t first) {
    const PlanView& plan = arguments.schedule.plan;
    const Word low = plan.word(row, first / kWordBits);
    const uint32_t shift = first % kWordBits;
    if (!kEdges || shift == 0) return low;
    return low >> shift | plan.word(row, first / kWordBits + 1) << (kWordBits - shift);
  }

  /// The query in a row of a job's tile. Its `row` is past the last if there is none.
  __device__ static RowIndex query_in(const ForwardArguments& arguments, const Job& job, int row) {
    const int32_t queries = arguments.call.queries;
    if (!kDecode) {
      const Corner corner = corner_of(arguments, job);
      const int32_t query = corner.first_query + row;
      return {job.sample, job.head, kEdges && query >= corner.end_query ? queries : query};
    }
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
