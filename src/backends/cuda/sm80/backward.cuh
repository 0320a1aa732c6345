// A thread block keeps a tile of keys and values, and walks the queries that see them. For each
// tile of those:
//   1. all warps share the pairs, and leave their weights and d score in shared memory;
//   2. half of the warps add to d k and the others to d v, which stay in registers;
//   3. all add the tile's d q to sums in global memory, while the next queries load.
#pragma once

#include <cuda/atomic>

#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm80/product.cuh"
#include "backends/cuda/sm80/scorer.cuh"
#include "backends/cuda/sm80/spoiled.cuh"
#include "backends/cuda/sm80/walk.cuh"

namespace maskfuse::cuda::sm80 {

/// The thread's first number of d q's sums for 16 rows and a group. Its others follow a warp apart.
__device__ inline float* query_sums_of(const BackwardArguments& arguments, int64_t entry,
                                       int group) {
  const int groups = ceil_div(static_cast<int>(arguments.call.q.shape[3]), kGroup);
  return arguments.query_sums + (entry * groups + group * kWarpRows) * kGroup + own_lane();
}

template <class T, int kShapeIndex>
class Differentiator {
 public:
  static constexpr BackwardShape kShape = kBackwardShapes[kShapeIndex];

  __device__ Differentiator(const BackwardArguments& arguments, std::byte* shared)
      : arguments_(arguments),
        call_(arguments.call),
        key_(*reinterpret_cast<RowIndex*>(shared)),
        numbers_(reinterpret_cast<QueryNumbers*>(shared + kJobBytes)) {
    if (threadIdx.x == 0) *reinterpret_cast<RowIndex*>(shared) = take_task();
    __syncthreads();
    head_ = key_.head * call_.group;
  }

  __device__ __forceinline__ void run() {
    Walk<1> walk = walk_of_head();
    bool more = load_next_queries(walk);
    if (more) load_keys();
#pragma unroll 1
    while (more) {
      const Queries queries = {{key_.sample, head_, walk.step() * kQueries}};
      if (in_order()) wait_for_turn(queries.first);
      wait_for_copies();
      __syncthreads();
      weigh(queries, is_partial(walk));
      __syncthreads();
      add_to_keys();
      __syncthreads();
      more = load_next_queries(walk);
      add_to_queries(queries.first);
      if (in_order()) pass_turn(queries.first);
    }
    finish();
  }

 private:
  static constexpr int kQueries = kShape.queries;
  static constexpr int kKeys = kShape.keys;
  static constexpr int kWarps = kShape.warps();
  static constexpr int kSharers = kShape.tile_keys() / kKeys;  // Blocks with the same strip.

  // A warp's pairs in step 1.
  static constexpr int kColumns = kKeys > kGroup ? kGroup : kGroup / 2;
  static constexpr int kWarpsAcross = kKeys / kColumns;
  static constexpr int kSlices = kQueries / kWarpRows * kWarpsAcross / kWarps;
  using Pairs = Accumulator<kColumns>;

  // In steps 2 and 3 a warp takes pieces of 32 rows by a group. In step 2 they are every kStride-th
  // of their rows.
  static constexpr int kPieceRows = 2 * kWarpRows;
  static constexpr int kStride = kWarps / 2 * kPieceRows / kKeys;
  static constexpr int kPieces = kShape.channels / kGroup / kStride;
  using Piece = Accumulator<kGroup>[2];

  // Shared memory has the job, the queries' numbers, and these.
  __device__ Tile<T, kQueries> weights() const {
    return {reinterpret_cast<std::byte*>(numbers_ + kQueries), kKeys};
  }
  __device__ Tile<T, kQueries> d_scores() const { return {weights().end(), kKeys}; }
  __device__ Tile<T, kKeys> k() const {
    return {d_scores().end(), static_cast<int>(call_.k.shape[3])};
  }
  __device__ Tile<T, kKeys> v() const { return {k().end(), static_cast<int>(call_.v.shape[3])}; }
  __device__ Tile<T, kQueries> q() const { return {v().end(), k().channels}; }
  __device__ Tile<T, kQueries> d_out() const { return {q().end(), v().channels}; }

  /// Whether the warp sees to q, k and d k, and not to d out, v and d v.
  __device__ static bool has_keys() { return own_warp() < kWarps / 2; }
  __device__ static int rank() { return own_warp() % (kWarps / 2); }
  __device__ static int piece_row() { return rank() / kStride * kPieceRows; }
  __device__ static int piece_channel(int piece) {
    return (piece * kStride + rank() % kStride) * kGroup;
  }

  template <class Either>
  __device__ static Either own(Either for_keys, Either for_values) {
    return has_keys() ? for_keys : for_values;
  }

  __device__ bool in_order() const { return arguments_.counters != nullptr; }

  /// A block that takes turns waits for those with lower numbers, so they must have begun.
  __device__ RowIndex take_task() const {
    const uint32_t ticket = in_order() ? atomicInc(arguments_.counters, UINT32_MAX) : blockIdx.x;
    const Task task = arguments_.schedule.task(ticket / kSharers);
    return {task.sample, task.kv_head,
            (task.block * kSharers + static_cast<int32_t>(ticket % kSharers)) * kKeys};
  }

  __device__ int64_t entry_of(const RowIndex& query) const {
    return arguments_.entry(query.sample, query.head, query.row);
  }

  __device__ auto turns(const RowIndex& query) const {
    return ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device>(
        arguments_.counters[1 + entry_of(query) / kQueries]);
  }

  __device__ void wait_for_turn(const RowIndex& query) const {
    if (threadIdx.x != 0) return;
    const Strip visits =
        arguments_.schedule.by_query.of(query.sample, query.head, query.row / kQueries);
    const int32_t block = key_.row / kKeys;
    const uint32_t turn = visits.tiles(0, block / kSharers) * kSharers + block % kSharers;
    while (turns(query).load(::cuda::memory_order_acquire) != turn) continue;
  }

  __device__ void pass_turn(const RowIndex& query) const {
    __syncthreads();
    if (threadIdx.x == 0) turns(query).fetch_add(1, ::cuda::memory_order_release);
  }

  __device__ Walk<1> walk_of_head() const {
    return {arguments_.schedule.by_key, key_.sample, head_, key_.row / (kSharers * kKeys)};
  }

  __device__ bool is_partial(const Walk<1>& walk) const {
    return walk.partial() || (walk.step() + 1) * kQueries > call_.queries;
  }

  __device__ __forceinline__ void load_keys() const {
#pragma unroll 1
    for (int row = rank() * kWarpRows; row < kKeys; row += kWarps / 2 * kWarpRows) {
      own(k(), v()).load_keys(row, call_, *own(&call_.k, &call_.v),
                              {key_.sample, key_.head, key_.row + row});
    }
    wait_for_copies();
    __syncthreads();
    if (threadIdx.x < kKeys) move_spoiled_key(k(), v(), threadIdx.x);
  }

  /// Rows without weight arrive as zeros, as they may hold anything.
  __device__ __forceinline__ bool load_next_queries(Walk<1>& walk) {
    while (!walk.advance()) {
      if (++head_ == (key_.head + 1) * call_.group) return false;
      walk = walk_of_head();
    }
    const int32_t query = walk.step() * kQueries;
    const QueryNumbers* const numbers = arguments_.numbers + entry_of({key_.sample, head_, query});
    if (const uint32_t row = own_thread(); row < kQueries)
      copy_chunk(numbers + row, numbers_ + row);

    const int first = rank() * kWarpRows;
    uint32_t present = kWholeWarp;
    if (is_partial(walk) || call_.scoring.has_bias()) {
      present = __ballot_sync(kWholeWarp, numbers[first + own_lane() % kWarpRows].factor != 0.0F);
    }
    const ConstView& array = *own(&call_.q, &arguments_.d_out);
    const T* const rows = address_of<const T>(array, key_.sample, head_, query + first);
    own(q(), d_out()).load(first, rows, array.strides[2], present);
    return true;
  }

  __device__ __forceinline__ void weigh(const Queries& queries, bool partial) const {
    // Functions, so that neither is held in a register.
    const auto row = [] {
      return static_cast<int>(own_warp() / kWarpsAcross * kSlices * kWarpRows);
    };
    const auto column = [] { return static_cast<int>(own_warp() % kWarpsAcross * kColumns); };
    const auto scorer = [&](int slice) {
      return Scorer<T, kColumns>{arguments_, queries, row() + slice * kWarpRows,
                                 key_.row + column()};
    };
    Pairs probabilities[kSlices];
    dot_rows(probabilities, q(), row(), k(), column());
    unrolled<kSlices>(
        [&](int slice) { to_probabilities(scorer(slice), probabilities[slice], partial); });
    Pairs changes[kSlices];
    dot_rows(changes, d_out(), row(), v(), column());
    unrolled<kSlices>(
        [&](int slice) { differentiate(scorer(slice), probabilities[slice], changes[slice]); });
  }

  /// From q·k. Those that dropout drops are negated.
  __device__ __forceinline__ void to_probabilities(const Scorer<T, kColumns>& scorer,
                                                   Pairs& elements, bool partial) const {
    scorer.squash(elements);
    if (arguments_.units.squashes) {  // Its slopes wait where d score will go, to spare registers.
      write(d_scores(), scorer, [&](int i) { return fmaf(-elements.at[i], elements.at[i], 1.0F); });
    }
    scorer.finish(elements, partial);

    const QueryNumbers numbers[2] = {numbers_[scorer.own_row],
                                     numbers_[scorer.own_row + row_of(0, 1)]};
    elements.for_each([&](float& element, int i) {
      const QueryNumbers& row = numbers[half_of(i)];
      const float weight = fast_exp2((element - row.peak) * arguments_.units.log2_unit);
      element = element == -kInfinity<float> ? 0.0F : weight * row.factor;
    });
    if (!call_.scoring.dropout.active()) return;
    scorer.for_each_fate({numbers[0].dropout_stream, numbers[1].dropout_stream},
                         [&](int i, bool kept) {
                           if (!kept) elements.at[i] = -elements.at[i];
                         });
  }

  /// From d out · v to d (q·k). The weights' gain and the scale are left for the end.
  __device__ __forceinline__ void differentiate(const Scorer<T, kColumns>& scorer,
                                                Pairs& probabilities, Pairs& changes) const {
    const bool drops = call_.scoring.dropout.active();
    if (drops) {
      changes.for_each([&](float& change, int i) {
        change *= probabilities.at[i] < 0.0F ? 0.0F : arguments_.units.gain;
      });
    }
    const float baselines[2] = {numbers_[scorer.own_row].baseline,
                                numbers_[scorer.own_row + row_of(0, 1)].baseline};
    changes.for_each([&](float& change, int i) {
      const float probability = fabsf(probabilities.at[i]);
      change = probability == 0.0F ? 0.0F : probability * (change - baselines[half_of(i)]);
    });
    if (drops)
      probabilities.for_each([](float& weight, int) { weight = weight < 0.0F ? 0.0F : weight; });
    write(weights(), scorer, [&](int i) { return probabilities.at[i]; });

    if (arguments_.bias_sums.data != nullptr) add_to_bias(scorer, changes);
    if (arguments_.units.squashes) {
      for_each_two(d_scores(), scorer, [&](const T* two, int i) {
        const float2 slopes = load_two(two);
        if (changes.at[i] != 0.0F) changes.at[i] *= slopes.x;
        if (changes.at[i + 1] != 0.0F) changes.at[i + 1] *= slopes.y;
      });
    }
    write(d_scores(), scorer, [&](int i) { return changes.at[i]; });
  }

  /// Pairs past the last query or key are hidden, so they add nothing.
  __device__ __forceinline__ void add_to_bias(const Scorer<T, kColumns>& scorer,
                                              Pairs& changes) const {
    const View& sums = arguments_.bias_sums;
    const auto [sample, head, query] = scorer.queries.first;
    const int32_t row = (query + scorer.own_row) & arguments_.query_mask;
    float* const first =
        address_of<float>(sums, sample, head, row) + (scorer.own_key & arguments_.key_mask);
    changes.for_each([&](float change, int i) {
      if (change == 0.0F) return;
      atomicAdd(first + row_of(0, half_of(i)) * sums.strides[2] + column_of(0, i), change);
    });
  }

  /// Calls body(the place in the tile of the thread's elements i and i + 1, i).
  template <class Body>
  __device__ __forceinline__ static void for_each_two(const Tile<T, kQueries>& tile,
                                                      const Scorer<T, kColumns>& scorer,
                                                      const Body& body) {
    const uint32_t column = own_warp() % kWarpsAcross * kColumns;
    unrolled<Pairs::kCount / 2>([&](int two) {
      body(tile.element(scorer.row + two % 2 * 8, column + two / 2 * 8, row_of(tile.lane, 0),
                        column_of(tile.lane, 0)),
           2 * two);
    });
  }

  template <class Element>
  __device__ __forceinline__ static void write(const Tile<T, kQueries>& tile,
                                               const Scorer<T, kColumns>& scorer,
                                               const Element& element) {
    for_each_two(tile, scorer, [&](T* two, int i) { store_two(two, element(i), element(i + 1)); });
  }

  __device__ __forceinline__ void add_to_keys() {
    // As many steps of the left factor as there are registers for serve all of the warp's pieces.
    constexpr int kSteps = sizeof(T) == 2 ? kQueries / kDepth<T> : 1;
#pragma unroll 1
    for (int row = 0; row < kQueries; row += kSteps * kDepth<T>) {
      const Tile<T, kQueries> inputs = own(q(), d_out());
      const auto pairs = down_columns<Side::kLeft>(own(d_scores(), weights()), row, piece_row());
      Factor<T> factors[2][kSteps];
      unrolled<2 * kSteps>([&](int i) { factors[i % 2][i / 2] = pairs(i % 2, i / 2); });
      unrolled<kPieces>([&](int piece) {
        if (piece_channel(piece) >= inputs.channels) return;
        multiply_add<kSteps>(
            sums_[piece], [&](int slice, int step) { return factors[slice][step]; },
            down_columns<Side::kRight>(inputs, row, piece_channel(piece)));
      });
    }
  }

  __device__ __forceinline__ void add_to_queries(const RowIndex& first) const {
    constexpr int kDown = kQueries / kPieceRows;
    const int row = own_warp() % kDown * kPieceRows;
    const auto changes = d_scores();
    const auto keys = k();
#pragma unroll 1
    for (int group = own_warp() / kDown; group * kGroup < k().channels; group += kWarps / kDown) {
      constexpr int kSteps = sizeof(T) == 2 ? kKeys / kDepth<T> : 1;
      Piece d_q = {};
#pragma unroll 1
      for (int key = 0; key < kKeys; key += kSteps * kDepth<T>) {
        multiply_add<kSteps>(d_q, along_rows<Side::kLeft>(changes, row, key),
                             down_columns<Side::kRight, false>(keys, key, group * kGroup));
      }
      unrolled<2>([&](int slice) {
        float* const sums =
            query_sums_of(arguments_, entry_of(first) + row + slice * kWarpRows, group);
        d_q[slice].for_each([&](float sum, int i) { atomicAdd(sums + i * kWarpSize, sum); });
      });
    }
  }

  __device__ __forceinline__ void finish() const {
    const View& gradient = *own(&arguments_.d_k, &arguments_.d_v);
    const int channels = own(k(), v()).channels;
    const float factor = own(static_cast<float>(call_.scoring.scale), arguments_.units.gain);
    unrolled<4>([&](int i) {
      const int32_t key = key_.row + piece_row() + i / 2 * kWarpRows + row_of(own_lane(), i % 2);
      if (key >= call_.keys) return;
      T* const row = address_of<T>(gradient, key_.sample, key_.head, key);
      unrolled<kPieces>([&](int piece) {
        const int channel = piece_channel(piece);
        store_row(row + channel, channels - channel, sums_[piece][i / 2], i % 2, factor);
      });
    });
  }

  const BackwardArguments& arguments_;
  const Call& call_;
  const RowIndex& key_;  // The first, with its K/V head.
  QueryNumbers* const numbers_;
  int32_t head_;  // Of the queries that were loaded last.
  Piece sums_[kPieces] = {};
};

}  // namespace maskfuse::cuda::sm80
