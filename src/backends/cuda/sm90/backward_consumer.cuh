// A warpgroup that has 64 keys of each job.
//
// A zero weight does not stop NaN in the other factor of a product. So the keys that no query sees,
// and the queries that see no key of the tile, are cleared in shared memory.
#pragma once

#include <cuda/atomic>

#include "backends/cuda/sm90/backward_pairs.cuh"
#include "backends/cuda/sm90/product.cuh"

namespace maskfuse::cuda::sm90 {

template <class Layout>
class BackwardConsumer {
 public:
  __device__ BackwardConsumer(const BackwardArguments& arguments,
                              const typename Layout::Scratch& scratch,
                              typename Layout::Shared& shared, int warp)
      : arguments_(arguments), scratch_(scratch), shared_(shared), warp_(warp) {}

  __device__ __forceinline__ void run() {
    for (;; slot_.advance()) {
      shared_.job_ring.wait_filled(slot_);
      const int32_t tiles = uniform(job().tiles);
      if (tiles == 0) return wait_for_store_reads();
      clear_unseen_keys();

      Sums d_k;
      Sums d_v;
      unrolled<Sums::kCount>([&](int i) { d_k.at[i] = d_v.at[i] = 0.0F; });
#pragma unroll 1
      for (int32_t count = 0; count < tiles; ++count) visit(d_k, d_v);
      finish(d_k, d_v);
    }
  }

 private:
  using T = typename Layout::T;
  static constexpr int kChannels = Layout::kChannels;
  static constexpr int kDepth = Layout::kDepth;
  static constexpr int kQueries = Layout::kQueries;
  using Sums = Accumulator<kDepth>;
  using Pairs = Accumulator<kQueries>;

  __device__ int group() const { return warp_ / kGroupWarps; }
  __device__ int warp_row() const { return warp_ * kWarpRows; }
  __device__ const BackwardJob& job() const { return shared_.jobs[slot_.index]; }
  __device__ const QueryTile<kQueries>& tile() const { return shared_.query_tiles[stage_.index]; }

  __device__ __forceinline__ void visit(Sums& d_k, Sums& d_v) {
    auto& k = shared_.k[slot_.index];
    auto& q = shared_.q[stage_.index];
    auto& d_out = shared_.d_out[stage_.index];
    shared_.query_ring.wait_filled(stage_);
    const bool partial = __any_sync(kWholeWarp, tile().partial);
    if (partial) clear_blind_queries();

    Pairs scores;
    Pairs d_weights;
    multiply<kDepth>(scores, rows_of(k, group() * kGroupRows), rows_of(q));
    multiply<kDepth>(d_weights, rows_of(shared_.v[slot_.index], group() * kGroupRows),
                     rows_of(d_out));
    Rounded<T, kQueries> weights;
    Rounded<T, kQueries> d_scores;
    weigh(scores, d_weights, partial);
    weights.assign(scores);
    d_scores.assign(d_weights);

    auto& exchange = shared_.exchange[turn_of_exchange_];
    turn_of_exchange_ ^= 1;
    exchange.write(warp_row(), d_scores);
    publish_shared();
    multiply_add(d_v, weights, columns_of(d_out));
    meet(kConsumers, kBackwardGroups * kGroupThreads);

    Accumulator<kPanelColumns> d_q;
    multiply<kTileKeys>(d_q, columns_of(exchange, kChannels == 64 ? group() : 0),
                        columns_of(k, kChannels == 64 ? 0 : group()));
    multiply_add(d_k, d_scores, columns_of(q));
    wait_for<1>(d_q, d_v, weights);
    send(d_q);
    wait_for<0>(d_k, d_scores);
    shared_.query_ring.release(stage_.index);
    stage_.advance();
  }

  __device__ __forceinline__ void weigh(Pairs& scores, Pairs& d_weights, bool partial) {
    const QueryNumbers<kQueries>& numbers = shared_.numbers[stage_.index];
    KeyMajorBits<kQueries> bits;
    if (partial) bits = bits_of(tile(), warp_);

    if constexpr (Layout::kOptions) {
      wait_until_sent();
      wait_for<0>(scores, d_weights);
      with_options(
          scores, d_weights, numbers, arguments_,
          {job().sample, tile().head, job().block * kTileKeys + warp_row() + row_of(lane(), 0)});
      if (partial) hide(scores, bits, 0.0F), hide(d_weights, bits, 0.0F);
    } else {
      wait_for<1>(scores);
      if (partial) hide(scores, bits, -kInfinity<float>);
      to_weights(scores, numbers, arguments_.units.log2_unit);
      wait_until_sent();  // Its branch also keeps the next wait behind the exponentials.
      wait_for<0>(d_weights);
      to_d_scores(d_weights, scores, numbers);
    }
  }

  __device__ void clear_unseen_keys() {
    const Word unseen = job().unseen[group()];
    if (unseen == 0) return;
    shared_.k[slot_.index].clear_rows(group() * kGroupRows, unseen);
    shared_.v[slot_.index].clear_rows(group() * kGroupRows, unseen);
    publish_shared();
    meet(kOwnGroup + group(), kGroupThreads);
  }

  /// Each group does it all, so as not to wait for the other. They write the same zeros.
  __device__ void clear_blind_queries() {
    bool any = false;
    unrolled<kQueries / kWordBits>([&](int w) {
      const Word blind = reinterpret_cast<const Word*>(tile().blind)[w];
      if (blind == 0) return;
      shared_.q[stage_.index].clear_rows(w * kWordBits, blind);
      shared_.d_out[stage_.index].clear_rows(w * kWordBits, blind);
      any = true;
    });
    if (!any) return;
    publish_shared();
    meet(kOwnGroup + group(), kGroupThreads);
  }

  /// Adds the warp's d q to the sums in scratch memory.
  __device__ __forceinline__ void send(const Accumulator<kPanelColumns>& d_q) {
    constexpr int kPerPanel = 4;
    auto& exchange = shared_.exchange[turn_of_exchange_];
    const auto room = [&](int panel) {
      return reinterpret_cast<float4*>(exchange.chunks[panel][warp_row()]);
    };
    unrolled<2 * kPerPanel>([&](int eighth) {
      const float* const four = d_q.at + 4 * eighth;
      room(eighth / kPerPanel)[eighth % kPerPanel * kWarpSize + lane()] = {four[0], four[1],
                                                                           four[2], four[3]};
    });
    publish_shared();
    __syncwarp();
    if (lane() != 0) return;

    const int32_t entry = tile().entry;
    if (arguments_.deterministic) {
      held_entry_ = entry;
      while (turns(entry).load(::cuda::memory_order_acquire) != tile().turn) continue;
      order_with_copies();
    }
    unrolled<2>([&](int panel) {
      add_to_global(scratch_.sums[entry].at[warp_][panel * kPerPanel], room(panel),
                    kPerPanel * kWarpSize * sizeof(float4));
    });
    cute::tma_store_arrive();
  }

  /// Frees the warp's rows of the exchange, and lets the next block of keys have its turn.
  __device__ void wait_until_sent() {
    wait_for_store_reads();
    if (held_entry_ >= 0) {
      wait_for_stores();
      order_with_copies();
      turns(held_entry_).fetch_add(1, ::cuda::memory_order_release);
      held_entry_ = -1;
    }
    __syncwarp();
  }

  __device__ auto turns(int32_t entry) const {
    return ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device>(scratch_.turns[entry][warp_]);
  }

  __device__ __forceinline__ void finish(Sums& d_k, Sums& d_v) {
    const RowIndex first = {job().sample, job().kv_head, job().block * kTileKeys + warp_row()};
    shared_.job_ring.release(slot_.index);
    const auto store = [&](Sums& sums, double factor, int exchange, const CUtensorMap& map) {
      sums.for_each([&](float& sum, int) { sum = fmaf(sum, static_cast<float>(factor), 0.0F); });
      Rounded<T, kDepth> rounded;
      rounded.assign(sums);
      shared_.exchange[exchange].store(warp_row(), rounded, map, first);
    };
    meet(kConsumers,
         kBackwardGroups * kGroupThreads);  // The other group has read the last d score.
    wait_until_sent();
    store(d_v, arguments_.call.scoring.dropout.gain, 0, arguments_.d_v_map);
    store(d_k, arguments_.call.scoring.scale, 1, arguments_.d_k_map);
  }

  const BackwardArguments& arguments_;
  const typename Layout::Scratch& scratch_;
  typename Layout::Shared& shared_;
  const int warp_;
  Cursor<Layout::kJobs> slot_;
  Cursor<Layout::kStages> stage_;
  int turn_of_exchange_ = 0;
  int32_t held_entry_ = -1;  // Of lane 0: the tile of queries whose turn it has.
};

}  // namespace maskfuse::cuda::sm90
