// A thread block keeps its queries in shared memory and walks their strip. Values load during
// Q·Kᵀ, and the next keys during the softmax and P·V. Each warp has rows of its own.
#pragma once

#include "backends/cuda/mma/softmax.cuh"
#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm80/product.cuh"
#include "backends/cuda/sm80/scorer.cuh"
#include "backends/cuda/sm80/spoiled.cuh"
#include "backends/cuda/sm80/walk.cuh"

namespace maskfuse::cuda::sm80 {

template <class T, int kShapeIndex>
class Attender {
 public:
  static constexpr ForwardShape kShape = kForwardShapes[kShapeIndex];

  /// `slabs` thread blocks share a task, each with some of the values' channels.
  __device__ Attender(const ForwardArguments& arguments, uint32_t slabs, std::byte* shared)
      : arguments_(arguments),
        call_(arguments.call),
        job_(*reinterpret_cast<Job*>(shared)),
        tiles_(shared + kJobBytes) {
    if (threadIdx.x == 0) *reinterpret_cast<Job*>(shared) = job_of(slabs);
    __syncthreads();
  }

  __device__ __forceinline__ void run() {
    if (arguments_.goal == Goal::kPeaks && !__syncthreads_or(lacks_peak(threadIdx.x))) return;
    const RowIndex& first = job_.queries.first;
    Walk<kTileKeys / kKeys> walk(arguments_.schedule.by_query, first.sample, first.head,
                                 decodes() ? 0 : job_.block);
    bool more = load_next_keys(walk);
    if (more) load_queries();
#pragma unroll 1
    while (more) {
      const int32_t key = walk.step() * kKeys;
      const bool partial = walk.partial();
      wait_for_copies();
      __syncthreads();
      load(values(), call_.v, key, job_.channel);
      Scores scores[kSlices];
      dot_rows(scores, queries_of(own_warp()), 0, keys(), 0);
      const bool spoiled = wait_for_values(partial || call_.scoring.has_bias());
      more = load_next_keys(walk);
      Weights weights[kSlices];
      unrolled<kSlices>([&](int slice) {
        weigh(slice, scores[slice], key, partial, spoiled);
        unrolled<kSteps>(
            [&](int step) { weights[slice][step] = as_factor<T>(scores[slice], step); });
      });
      if (spoiled) clear_spoiled();
      add_values(weights);
    }
    finish();
  }

 private:
  using Goal = ForwardArguments::Goal;
  static constexpr int kSlices = kShape.slices;
  static constexpr int kRows = kShape.warp_rows();
  static constexpr int kKeys = kShape.keys;
  static constexpr int kChannels = kShape.channels;
  static constexpr int kGroups = kChannels / kGroup;
  static constexpr bool kFloat = std::is_same_v<T, float>;
  static constexpr int kSteps = kKeys / kDepth<T>;
  using Scores = Accumulator<kKeys>;
  using Weights = Factor<T>[kSteps];

  struct Job {
    Queries queries;
    int32_t kv_head;
    int32_t block;  ///< Of queries; for decoding, the part of the keys.
    int channel;    ///< The first of the slab.
    int channels;
  };
  static_assert(sizeof(Job) <= kJobBytes);

  __device__ Job job_of(uint32_t slabs) const {
    const Task task = arguments_.schedule.grid[blockIdx.x / slabs];
    const int32_t member = task.member * arguments_.split.heads;
    const int channel = blockIdx.x % slabs * kChannels;
    const RowIndex first = {task.sample, task.kv_head * call_.group + member,
                            decodes() ? 0 : task.block * warps() * kRows};
    return {{first, min(arguments_.split.heads, call_.group - member), arguments_.query_bits},
            task.kv_head,
            task.block,
            channel,
            min(static_cast<int>(call_.v.shape[3]) - channel, int{kChannels})};
  }

  // Shared memory has the job, the keys, each warp's queries, dropout's streams and the values.
  __device__ Tile<T, kKeys> keys() const { return {tiles_, static_cast<int>(call_.k.shape[3])}; }
  __device__ Tile<T, kRows> queries_of(int warp) const {
    return {keys().end() + warp * (keys().size() / kKeys * kRows), keys().channels};
  }
  __device__ uint32_t* streams() const {
    return reinterpret_cast<uint32_t*>(queries_of(warps()).bytes);
  }
  __device__ Tile<T, kKeys> values() const {
    return {
        reinterpret_cast<std::byte*>(streams() + round_up<uint32_t>(warps() * kRows, kWarpSize)),
        job_.channels};
  }

  __device__ static int warps() { return static_cast<int>(blockDim.x / kWarpSize); }
  __device__ static int first_row(int slice) { return own_warp() * kRows + slice * kWarpRows; }
  __device__ bool decodes() const { return kShape.decodes && arguments_.goal == Goal::kParts; }

  __device__ QueryNumbers& numbers_of(int row) const {
    const auto [sample, head, query] = job_.queries.at(call_, row);
    return arguments_.numbers[arguments_.entry(sample, head, query)];
  }

  __device__ bool lacks_peak(int row) const {
    return row < warps() * kRows && job_.queries.has(call_, row) &&
           numbers_of(row).factor == QueryNumbers::kUnknown;
  }

  __device__ __forceinline__ void load_queries() const {
#pragma unroll 1
    for (int row = lane() / 8; row < kRows; row += 4) {
      const auto [sample, head, query] = job_.queries.at(call_, first_row(0) + row);
      queries_of(own_warp())
          .load_row(row, address_of<const T>(call_.q, sample, head, query),
                    job_.queries.has(call_, first_row(0) + row));
    }
    if (!call_.scoring.dropout.active() || threadIdx.x >= warps() * kRows) return;
    const auto [sample, head, query] = job_.queries.at(call_, threadIdx.x);
    streams()[threadIdx.x] = call_.dropout_stream(sample, head, query);
  }

  /// Calls body(first) for each 16 rows of keys or values that this warp loads.
  template <class Body>
  __device__ __forceinline__ static void for_own_rows(const Body& body) {
#pragma unroll 1
    for (int row = own_warp() * kWarpRows; row < kKeys; row += warps() * kWarpRows) body(row);
  }

  __device__ __forceinline__ void load(const Tile<T, kKeys>& tile, const ConstView& array,
                                       int32_t key, int channel) const {
    for_own_rows([&](int row) {
      tile.load_keys(row, call_, array, {job_.queries.first.sample, job_.kv_head, key + row},
                     channel);
    });
  }

  __device__ __forceinline__ bool load_next_keys(Walk<kTileKeys / kKeys>& walk) const {
    const bool more = walk.advance([&](int32_t step) {
      constexpr uint32_t kStretch = kStretchTiles * kTileKeys / kKeys;
      constexpr uint32_t kRound = kMaxParts * kStretch;
      const uint32_t offset = (step - job_.block * kStretch) % kRound;
      return decodes() && offset >= kStretch ? step + static_cast<int32_t>(kRound - offset) : step;
    });
    if (more) load(keys(), call_.k, walk.step() * kKeys, 0);
    return more;
  }

  /// True if some of them are spoiled, and may be hidden.
  __device__ __forceinline__ bool wait_for_values(bool may_hide) const {
    wait_for_copies();
    bool spoiled = false;
    if (may_hide) {
      for_own_rows([&](int row) {
        values().for_own_chunks(row,
                                [&](uint4& chunk, int, int) { spoiled |= is_spoiled<T>(chunk); });
      });
    }
    return __syncthreads_or(spoiled) != 0;
  }

  /// Turns dot products into weights. The gain of those that dropout keeps is left for the end.
  __device__ __forceinline__ void weigh(int slice, Scores& scores, int32_t key, bool partial,
                                        bool spoiled) {
    const auto scorer = [&] {
      return Scorer<T, kKeys>{arguments_, job_.queries, first_row(slice), key};
    };
    if (arguments_.units.has_options || partial) {
      scorer().squash(scores);
      scorer().finish(scores, partial);
    }
    uint32_t seen = 0;
    if (spoiled) {
      scores.for_each(
          [&](float score, int i) { seen |= uint32_t{score != -kInfinity<float>} << i; });
    }
    softmax_[slice].template take<kFloat>(scores, arguments_.units.log2_unit);
    shrink_sums(slice);
    if (spoiled) add_spoiled(sums_, slice, seen, values());
    if (!call_.scoring.dropout.active()) return;
    const uint32_t* const own = streams() + scorer().own_row;
    scorer().for_each_fate({own[0], own[row_of(0, 1)]}, [&](int i, bool kept) {
      if (!kept) scores.at[i] = 0.0F;
    });
  }

  /// Along a row, new peaks soon become rare.
  __device__ __forceinline__ void shrink_sums(int slice) {
    const auto& shrink = softmax_[slice].shrink;
    if (__all_sync(kWholeWarp, shrink[0] == 1.0F && shrink[1] == 1.0F)) return;
    const int channels = job_.channels;
    unrolled<kGroups>([&](int group) {
      if (group / 2 * 2 * kGroup >= channels) return;
      sums_[group][slice].for_each([&](float& sum, int i) {
        sum *= shrink[half_of(i)];
        if constexpr (kFloat) carries_[group][slice].at[i] *= shrink[half_of(i)];
      });
    });
  }

  __device__ __forceinline__ void clear_spoiled() const {
    __syncthreads();
    for_own_rows([&](int row) {
      values().for_own_chunks(row, [](uint4& four, int, int) {
        four = {cleared<T>(four.x), cleared<T>(four.y), cleared<T>(four.z), cleared<T>(four.w)};
      });
    });
    __syncthreads();
  }

  __device__ __forceinline__ void add_values(const Weights (&weights)[kSlices]) {
    const Tile<T, kKeys> tile = values();
    unrolled<kGroups>([&](int group) {
      if (group * kGroup >= tile.channels) return;
      multiply_add<kSteps>(
          kFloat ? carries_[group] : sums_[group],
          [&](int slice, int step) { return weights[slice][step]; },
          down_columns<Side::kRight>(tile, 0, group * kGroup));
      if constexpr (kFloat) unrolled<kSlices>([&](int slice) { settle(group, slice); });
    });
  }

  /// Kahan's summation, without which a long row of float32 would drift.
  __device__ __forceinline__ void settle(int group, int slice) {
    sums_[group][slice].for_each([&](float& sum, int i) {
      float& carry = carries_[group][slice].at[i];
      const float before = sum;
      sum += carry;
      carry -= sum - before;
    });
  }

  /// A quad has up to four rows, and each member ends the softmax of one.
  __device__ __forceinline__ void finish() {
    const int member = lane() % (2 * kSlices);
    float peak = 0.0F;
    float total = 0.0F;
    unrolled<2 * kSlices>([&](int i) {
      const float sum = sum_across<kQuad>(softmax_[i / 2].total[i % 2]);
      if (i == member) peak = softmax_[i / 2].peak[i % 2], total = sum;
    });
    // A row without keys has been computing with those of the full tiles, which counts for nothing.
    if (job_.queries.plan_row(arguments_, quad_row(member)).count == 0) total = 0.0F;
    const float factor =
        job_.queries.has(call_, quad_row(member)) ? end_row(quad_row(member), peak, total) : 0.0F;
    if (arguments_.goal == Goal::kPeaks) return;

    unrolled<2 * kSlices>([&](int i) {
      const float own_factor = __shfl_sync(kWholeWarp, factor, i, kQuad);
      const bool empty = __shfl_sync(kWholeWarp, total, i, kQuad) == 0.0F;
      if (!job_.queries.has(call_, quad_row(i))) return;
      unrolled<kGroups>([&](int group) {
        sums_[group][i / 2].for_each([&](float& sum, int own) {
          if (empty && half_of(own) == i % 2) sum = 0.0F;
        });
      });
      if (decodes()) {
        store<float>(i, own_factor);
      } else {
        store<T>(i, own_factor);
      }
    });
  }

  __device__ static int quad_row(int i) { return first_row(i / 2) + row_of(lane(), i % 2); }

  /// Where a row's results go.
  __device__ RowIndex result_of(int row) const {
    RowIndex result = job_.queries.at(call_, row);
    if (decodes()) result.row += job_.block * call_.queries;
    return result;
  }

  /// Writes what there is one of for a row, and gives the factor for its sums.
  __device__ float end_row(int row, float peak, float total) const {
    const bool writes = lane() % kQuad < 2 * kSlices && job_.channel == 0;
    const RowIndex own = result_of(row);
    if (decodes()) {
      if (writes)
        arguments_.split.sums_of(arguments_.out, own.sample, own.head, own.row) = {peak, total};
      return 1.0F;
    }
    const Normaliser<float> normaliser(times(peak, arguments_.units.unit), total,
                                       sink_of<float>(call_.scoring.sinks, own.head));
    if (writes && arguments_.lse.data != nullptr) {
      *address_of<float>(arguments_.lse, own.sample, own.head, own.row) = normaliser.lse;
    }
    if (writes && arguments_.goal == Goal::kPeaks && lacks_peak(row)) {
      note_peak(own, numbers_of(row), peak, normaliser);
    }
    return normaliser.factor * arguments_.units.gain;
  }

  __device__ void note_peak(const RowIndex& own, QueryNumbers& numbers, float peak,
                            const Normaliser<float>& normaliser) const {
    numbers.factor = 1.0F;
    if (normaliser.matches(
            *address_of<const float>(arguments_.given_lse, own.sample, own.head, own.row))) {
      numbers.peak = peak;
      numbers.factor = normaliser.factor;
      *address_of<float>(arguments_.sink_shares, own.sample, own.head, own.row) =
          normaliser.sink_share;
    }
    if (normaliser.factor == 0.0F) numbers = {.peak = kInfinity<float>};
  }

  template <class Result>
  __device__ __forceinline__ void store(int i, float factor) const {
    const auto [sample, head, row] = result_of(quad_row(i));
    Result* const first = address_of<Result>(arguments_.out, sample, head, row) + job_.channel;
    const int channels = job_.channels;
    unrolled<kGroups>([&](int group) {
      store_row(first + group * kGroup, channels - group * kGroup, sums_[group][i / 2], i % 2,
                factor);
    });
  }

  const ForwardArguments& arguments_;
  const Call& call_;
  const Job& job_;
  std::byte* const tiles_;

  Softmax softmax_[kSlices];
  Accumulator<kGroup> sums_[kGroups][kSlices] = {};
  Accumulator<kGroup> carries_[kGroups][kSlices] = {};  // Only float32 uses them.
};

}  // namespace maskfuse::cuda::sm80
