// The backward kernel's first warpgroup takes tasks, loads their tiles and looks up their masks.
// Its first thread begins the copies.
#pragma once

#include "backends/cuda/sm90/backward_layout.cuh"

namespace maskfuse::cuda::sm90 {

template <class Layout>
class BackwardProducer {
 public:
  __device__ BackwardProducer(const BackwardArguments& arguments,
                              const typename Layout::Scratch& scratch,
                              typename Layout::Shared& shared)
      : arguments_(arguments), scratch_(scratch), shared_(shared) {}

  __device__ __forceinline__ void run() {
    const Schedule& schedule = arguments_.schedule;
    for (uint32_t ticket = draw_ticket(); ticket < schedule.tasks; ticket = draw_ticket()) {
      const Task task = schedule.task(ticket);
      if (!load_tiles(task)) {
        clear_rows(arguments_.d_k, first_key(task), kTileKeys, threadIdx.x, kGroupThreads);
        clear_rows(arguments_.d_v, first_key(task), kTileKeys, threadIdx.x, kGroupThreads);
      }
    }
    if (threadIdx.x != 0) return;
    shared_.job_ring.wait_drained(slot_);
    shared_.jobs[slot_.index].tiles = 0;
    shared_.job_ring.filled(slot_).arrive();
  }

 private:
  static constexpr int kQueries = Layout::kQueries;

  __device__ static RowIndex first_key(const Task& task) {
    return {task.sample, task.kv_head, task.block * kTileKeys};
  }

  /// Every block draws one ticket that is no task, so the counter comes round to zero with the
  /// last.
  __device__ uint32_t draw_ticket() {
    const Schedule& schedule = arguments_.schedule;
    uint32_t& ticket = shared_.tickets[draws_++ % 2];
    if (threadIdx.x == 0) ticket = atomicInc(schedule.counter, schedule.tasks + gridDim.x - 1);
    meet(kProducers, kGroupThreads);
    return ticket;
  }

  /// Gives whether there were any. They go from the last queries to the first: neighbouring blocks
  /// of keys then reach a tile in their own order, under a causal mask or a window.
  __device__ __forceinline__ bool load_tiles(const Task& task) {
    const int32_t group = arguments_.call.group;
    bool any = false;
#pragma unroll 1
    for (int32_t head = task.kv_head * group; head < (task.kv_head + 1) * group; ++head) {
      const Strip strip = arguments_.schedule.by_key.of(task.sample, head, task.block);
#pragma unroll 1
      for (uint32_t index = strip.count; index-- > 0;) {
        const TileRun run = strip.runs[index];
#pragma unroll 1
        for (int32_t block = run.end; block-- > run.begin; any = true) {
          if (!any && threadIdx.x == 0) prefetch_keys(task);
          load_queries(task, head, block, run.partial);
          if (!any && threadIdx.x == 0) begin_job(task);
        }
      }
    }
    return any;
  }

  /// With room for one job only, the keys cannot come before the last job is over.
  __device__ void prefetch_keys(const Task& task) {
    if (arguments_.call.store.kind != KeyStore::Kind::kStrided) return;
    Layout::Keys::prefetch(arguments_.k_map, first_key(task));
    Layout::Keys::prefetch(arguments_.v_map, first_key(task));
  }

  __device__ void begin_job(const Task& task) {
    const Strips& strips = arguments_.schedule.by_key;
    const int32_t group = arguments_.call.group;
    const int32_t distinct = strips.slices.head_stride == 0 ? 1 : group;
    BackwardJob job = {task.sample, task.kv_head, task.block, 0, {~Word{0}, ~Word{0}}};
#pragma unroll 1
    for (int32_t head = task.kv_head * group; head < task.kv_head * group + distinct; ++head) {
      job.tiles += strips.of(task.sample, head, task.block).tiles() * (group / distinct);
      const int64_t strip = strips.slices.index(task.sample, head) * strips.blocks + task.block;
      unrolled<kBackwardGroups>(
          [&](int w) { job.unseen[w] &= ~arguments_.schedule.seen[strip * kBackwardGroups + w]; });
    }

    shared_.job_ring.wait_drained(slot_);
    shared_.jobs[slot_.index] = job;
    Barrier& filled = shared_.job_ring.filled(slot_);
    filled.arrive_and_expect_tx(2 * sizeof(typename Layout::Keys));
    load_keys(shared_.k[slot_.index], arguments_.k_map, arguments_.call, first_key(task), filled,
              CacheHint::EVICT_FIRST);
    load_keys(shared_.v[slot_.index], arguments_.v_map, arguments_.call, first_key(task), filled,
              CacheHint::EVICT_FIRST);
    slot_.advance();
  }

  __device__ __forceinline__ void load_queries(const Task& task, int32_t head, int32_t block,
                                               bool partial) {
    const int stage = stage_.index;
    QueryTile<kQueries>& tile = shared_.query_tiles[stage];
    Barrier& filled = shared_.query_ring.filled(stage_);
    shared_.query_ring.wait_drained(stage_);
    stage_.advance();

    if (threadIdx.x == 0) {
      const RowIndex first = {task.sample, head, block * kQueries};
      const int32_t entry = Layout::Scratch::entry(arguments_, task.sample, head, block);
      Barrier::expect_transaction(reinterpret_cast<uint64_t*>(&filled),
                                  2 * sizeof(typename Layout::Queries) + sizeof shared_.numbers[0]);
      shared_.q[stage].load(arguments_.q_map, first, filled);
      shared_.d_out[stage].load(arguments_.d_out_map, first, filled);
      cute::SM90_BULK_COPY_G2S::copy(&scratch_.numbers[entry], reinterpret_cast<uint64_t*>(&filled),
                                     &shared_.numbers[stage], sizeof shared_.numbers[0]);
      tile.entry = entry;
      tile.partial = partial;
      tile.head = head;
      if (arguments_.deterministic) {
        tile.turn = arguments_.schedule.by_query.of(task.sample, head, block).tiles(0, task.block);
      }
    }
    if (partial && threadIdx.x < kQueries) look_up(task, head, block, tile);
    __syncwarp();
    if (lane() == 0) filled.arrive();
  }

  __device__ void look_up(const Task& task, int32_t head, int32_t block,
                          QueryTile<kQueries>& tile) {
    const PlanView& plan = arguments_.schedule.plan;
    const int32_t query = block * kQueries + threadIdx.x;
    const Row row = query < arguments_.call.queries ? plan.row(task.sample, head, query) : Row();
    bool blind = true;
#pragma unroll 1
    for (int group = 0; group < kBackwardGroups; ++group) {
      const Word word = plan.word(row, task.block * kBackwardGroups + group);
      blind = blind && word == 0;
      unrolled<kGroupWarps>([&](int warp) {
        tile.bits[group * kGroupWarps + warp][slot_of(threadIdx.x)] = word >> (warp * kWarpRows);
      });
    }
    // Rows past the last arrive as zeros, and need no clearing.
    const uint32_t blind_rows = __ballot_sync(kWholeWarp, blind && query < arguments_.call.queries);
    if (lane() == 0) tile.blind[threadIdx.x / kWarpSize] = blind_rows;
  }

  const BackwardArguments& arguments_;
  const typename Layout::Scratch& scratch_;
  typename Layout::Shared& shared_;
  Cursor<Layout::kJobs> slot_;
  Cursor<Layout::kStages> stage_;
  uint32_t draws_ = 0;
};

}  // namespace maskfuse::cuda::sm90
