// A warpgroup that attends with 64 rows of each job.
//
// It begins a tile's Q·Kᵀ together with the previous tile's P·V, and takes the softmax while that
// runs. Two groups take turns to begin their products, so the tensor cores work for one of them
// during the other's softmax.
#pragma once

#include "backends/cuda/mma/softmax.cuh"
#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm90/forward_rows.cuh"
#include "backends/cuda/sm90/product.cuh"

namespace maskfuse::cuda::sm90 {

template <class Layout>
class ForwardConsumer {
 public:
  __device__ ForwardConsumer(const ForwardArguments& arguments, typename Layout::Shared& shared,
                             int warp)
      : arguments_(arguments),
        shared_(shared),
        group_(warp / kGroupWarps),
        warp_row_(warp * kWarpRows) {}

  __device__ __forceinline__ void run() {
    if (group_ == 1) pass_turn();
    for (;; slot_.advance()) {
      shared_.job_ring.wait_filled(slot_);
      const Kind kind = uniform_kind();
      if (kind == Kind::kStop) return;
      if (kind == Kind::kPause) {
        release_stored();
        shared_.job_ring.release(slot_.index);
      } else {
        attend();
      }
    }
  }

 private:
  using T = typename Layout::T;
  using Kind = ForwardJob::Kind;
  using Rows = ForwardRows<Layout>;
  using Scores = Accumulator<Layout::kKeys>;
  using Weights = Rounded<T, Layout::kKeys>;
  using Sums = Accumulator<Layout::kValues>;

  __device__ auto& job() const { return shared_.jobs[slot_.index]; }
  __device__ Kind uniform_kind() const { return Kind{uniform(static_cast<int>(job().kind))}; }

  __device__ void wait_for_turn() const {
    if (Layout::kGroups == 2) meet(group_, 2 * kGroupThreads);
  }
  __device__ void pass_turn() const {
    if (Layout::kGroups == 2) pass(1 - group_, 2 * kGroupThreads);
  }

  __device__ __forceinline__ void attend() {
    const Rows rows(arguments_, job(), warp_row_);
    const int32_t tiles = uniform(job().tiles);
    Softmax softmax;
    Scores scores;
    Weights weights;
    Sums sums;

    KeyTile tile = wait_for_keys();
    begin_scores(scores);
    sums.for_each([](float& sum, int) { sum = 0.0F; });
    weigh<0>(scores, tile, rows, softmax);
    weights.assign(scores);
    release_stored();
    if (tiles > 1) tile = wait_for_keys();

#pragma unroll 1
    for (int32_t left = tiles - 1; left > 0; --left) {
      wait_for_turn();
      begin_scores(scores);
      begin_sums(sums, weights);
      pass_turn();
      weigh<1>(scores, tile, rows, softmax);
      // The branch also keeps the assembler from moving the next wait ahead of the exponentials.
      if (left > 1) tile = wait_for_keys();
      end_sums(sums, weights);
      weights.assign(scores);
      sums.for_each([&](float& sum, int i) { sum *= softmax.shrink[half_of(i)]; });
    }

    begin_sums(sums, weights);
    if constexpr (Layout::kDecode) {
      finish_part(sums, weights, rows, softmax);
    } else {
      finish(sums, weights, rows, softmax);
    }
  }

  __device__ KeyTile wait_for_keys() {
    shared_.k_ring.wait_filled(k_stage_);
    return shared_.key_tiles[k_stage_.index];
  }

  __device__ __forceinline__ void begin_scores(Scores& scores) {
    multiply<Layout::kDepth>(scores, rows_of(shared_.q[slot_.index], group_ * kGroupRows),
                             rows_of(shared_.k[k_stage_.index]));
  }

  /// Waits for the scores, while kRunning later products go on, and turns them into weights.
  template <int kRunning>
  __device__ __forceinline__ void weigh(Scores& scores, const KeyTile& tile, const Rows& rows,
                                        Softmax& softmax) {
    const bool partial = __any_sync(kWholeWarp, tile.partial);
    QueryMajorBits bits;
    if (partial) bits = rows.bits_of(tile.block);
    wait_for<kRunning>(scores);
    shared_.k_ring.release(k_stage_.index);
    k_stage_.advance();

    rows.apply_options(scores, tile.block);
    if (partial) hide(scores, bits, -kInfinity<float>);
    softmax.take(scores, arguments_.units.log2_unit);
    rows.apply_dropout(scores, tile.block);
  }

  __device__ __forceinline__ void begin_sums(Sums& sums, Weights& weights) {
    shared_.v_ring.wait_filled(v_stage_);
    multiply_add(sums, weights, columns_of(shared_.v[v_stage_.index]));
  }

  __device__ __forceinline__ void end_sums(Sums& sums, Weights& weights) {
    wait_for<0>(sums, weights);
    shared_.v_ring.release(v_stage_.index);
    v_stage_.advance();
  }

  /// A row without keys has been computing with those of the full tiles, which counts for nothing.
  __device__ static float total_of(const Rows& rows, const Softmax& softmax, int half) {
    const float total = sum_across<kQuad>(softmax.total[half]);
    return rows.has_keys(half) ? total : 0.0F;
  }

  __device__ RowIndex query_of(int half) const {
    return Layout::query_in(arguments_, job(), warp_row_ + row_of(lane(), half));
  }

  __device__ __forceinline__ void finish(Sums& sums, Weights& weights, const Rows& rows,
                                         const Softmax& softmax) {
    const Call& call = arguments_.call;
    const float sink = sink_of<float>(call.scoring.sinks, job().head);
    float factors[2];
    uint32_t kept_bits[2];
    unrolled<2>([&](int half) {
      const float total = total_of(rows, softmax, half);
      const Normaliser<float, true> normaliser(times(softmax.peak[half], arguments_.units.unit),
                                               total, sink);
      factors[half] = normaliser.factor;
      if (Layout::kOptions) factors[half] *= static_cast<float>(call.scoring.dropout.gain);
      kept_bits[half] = total == 0.0F ? 0 : ~0U;
      const auto [sample, head, query] = query_of(half);
      if (arguments_.lse.data != nullptr && lane() % kQuad == 0 && query < call.queries) {
        *address_of<float>(arguments_.lse, sample, head, query) = normaliser.lse;
      }
    });
    end_sums(sums, weights);

    // Adding zero makes a zero positive, whatever sign the hidden terms gave it.
    sums.for_each([&](float& sum, int i) { sum = fmaf(sum, factors[half_of(i)], 0.0F); });
    Rounded<T, Layout::kValues> out;
    out.assign(sums);
    unrolled<out.kCount>([&](int i) { out.pairs[i] &= kept_bits[i % 2]; });
    if (!asks_for_retry(out.has_non_finite())) store(out);
    if (uniform_kind() == Kind::kRetry) wait_for_stores();
    stored_slot_ = slot_.index;
    if (Layout::kJobs == 1) release_stored();
  }

  __device__ __forceinline__ void store(const Rounded<T, Layout::kValues>& out) {
    const RowIndex first = Layout::query_in(arguments_, job(), warp_row_);
    if (!Layout::kEdges ||
        first.row + kWarpRows <= Layout::corner_of(arguments_, job()).end_query) {
      return shared_.q[slot_.index].store(warp_row_, out, arguments_.out_map, first);
    }
    unrolled<Layout::kValues / 4>([&](int pair) {  // A copy would overwrite the next job's rows.
      const auto [sample, head, query] = query_of(pair % 2);
      const int column = column_of(lane(), 2 * pair);
      if (query >= arguments_.call.queries || column >= arguments_.out.shape[3]) return;
      *reinterpret_cast<uint32_t*>(address_of<T>(arguments_.out, sample, head, query, column)) =
          out.pairs[pair];
    });
  }

  __device__ __forceinline__ void finish_part(Sums& sums, Weights& weights, const Rows& rows,
                                              const Softmax& softmax) {
    end_sums(sums, weights);
    float poison = 0.0F;
    unrolled<2>([&](int half) {
      const float total = total_of(rows, softmax, half);
      const RowIndex query = query_of(half);
      if (query.row >= arguments_.call.queries) return;
      const RowIndex result = Layout::result_of(arguments_, job(), query);
      Layout::sums_of(arguments_, result) = {softmax.peak[half], total};
      if (total == 0.0F) return;
      float* const row = address_of<float>(arguments_.out, result.sample, result.head, result.row);
      unrolled<Layout::kValues / 8>([&](int eighth) {
        const int i = 4 * eighth + 2 * half;
        if (8 * eighth >= arguments_.out.shape[3]) return;
        *reinterpret_cast<float2*>(row + column_of(lane(), i)) = {sums.at[i], sums.at[i + 1]};
        poison = fmaf(sums.at[i], 0.0F, fmaf(sums.at[i + 1], 0.0F, poison));
      });
    });
    asks_for_retry(isnan(poison));
    shared_.job_ring.release(slot_.index);
  }

  __device__ bool asks_for_retry(bool spoiled) {
    if (!__any_sync(kWholeWarp, spoiled) || uniform_kind() == Kind::kRetry) return false;
    job().spoiled = 1;
    return true;
  }

  /// The last job's slot stays in use until its output has left it.
  __device__ void release_stored() {
    if (stored_slot_ < 0) return;
    wait_for_store_reads();
    shared_.job_ring.release(stored_slot_);
    stored_slot_ = -1;
  }

  const ForwardArguments& arguments_;
  typename Layout::Shared& shared_;
  const int group_;
  const int warp_row_;
  Cursor<Layout::kJobs> slot_;
  Cursor<Layout::kStages> k_stage_;
  Cursor<Layout::kStages> v_stage_;
  int stored_slot_ = -1;
};

}  // namespace maskfuse::cuda::sm90
