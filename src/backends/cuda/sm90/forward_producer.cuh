// The forward kernel's first warp takes tasks and loads their tiles. Its group's other warps write
// the results of the blocks that see nothing.
#pragma once

#include "backends/cuda/normaliser.cuh"
#include "backends/cuda/sm90/non_finite.cuh"

namespace maskfuse::cuda::sm90 {

template <class Layout>
class ForwardProducer {
 public:
  __device__ ForwardProducer(const ForwardArguments& arguments, typename Layout::Shared& shared)
      : arguments_(arguments), shared_(shared) {}

  __device__ __forceinline__ void run() {
    Cursor<Layout::kJobs> slot;
    for (int pauses = 0; pauses < Layout::kJobs; slot.advance()) {
      shared_.job_ring.wait_drained(slot);
      ForwardJob job = shared_.jobs[slot.index];
      if (job.kind == Kind::kRetry) restore_non_finite<Layout>(arguments_, job);
      if (job.kind == Kind::kFirstTry && job.spoiled) {
        job.kind = Kind::kRetry;
      } else {
        job = next_job();
      }
      // After a pause in every slot, no job is left that could ask for a retry.
      pauses = job.kind == Kind::kPause ? pauses + 1 : 0;
      if (pauses == Layout::kJobs) job.kind = Kind::kStop;
      hand_over(job, slot);
      if (pauses == 0) load_tiles(job);
    }
  }

 private:
  using Kind = ForwardJob::Kind;
  using Path = typename Layout::Path;

  /// A block's first ticket is its own number. Each ticket that is a task leads to one more draw,
  /// so the counter comes round to zero with the last.
  __device__ uint32_t draw_ticket() {
    const Schedule& schedule = arguments_.schedule;
    if (ticket_ == kNoTicket) return blockIdx.x;
    if (ticket_ >= schedule.tasks) return ticket_;
    return gridDim.x + uniform(lane() == 0 ? atomicInc(schedule.counter, schedule.tasks - 1) : 0);
  }

  __device__ ForwardJob next_job() {
    while ((ticket_ = draw_ticket()) < arguments_.schedule.tasks) {
      const Task task = arguments_.schedule.task(ticket_);
      const int32_t heads = Layout::kDecode ? arguments_.split.heads : 1;
      ForwardJob job = {Kind::kFirstTry, task.sample,
                        task.kv_head * arguments_.call.group + task.member * heads, task.block};
      job.tiles = Path(arguments_, job).tiles();
      if (job.tiles > 0) return job;
      if (Layout::kDecode) mark_part_empty(job);
    }
    return {Kind::kPause};
  }

  __device__ void mark_part_empty(const ForwardJob& job) {
    for (int row = lane(); row < arguments_.split.heads * arguments_.call.queries;
         row += kWarpSize) {
      const RowIndex query = Layout::query_in(arguments_, job, row);
      Layout::sums_of(arguments_, Layout::result_of(arguments_, job, query)) = {-kInfinity<float>,
                                                                                0};
    }
  }

  __device__ void hand_over(const ForwardJob& job, Cursor<Layout::kJobs> slot) {
    __syncwarp();
    if (lane() != 0) return;
    shared_.jobs[slot.index] = job;
    Barrier& filled = shared_.job_ring.filled(slot);
    if (job.tiles == 0) return filled.arrive();
    const int rows =
        Layout::kDecode ? arguments_.split.heads * arguments_.call.queries : Layout::kRows;
    filled.arrive_and_expect_tx(rows * Layout::kChannels * sizeof(typename Layout::T));
    shared_.q[slot.index].load(arguments_.q_map, Layout::query_in(arguments_, job, 0), filled,
                               CacheHint::EVICT_FIRST);
  }

  /// Values follow their keys by one tile, which is the order in which the consumers need them.
  __device__ __forceinline__ void load_tiles(const ForwardJob& job) {
    const int32_t kv_head = job.head / arguments_.call.group;
    const auto first_key = [&](const KeyTile& tile) {
      return RowIndex{job.sample, kv_head, tile.block * kTileKeys};
    };
    const auto load_values_of = [&](const KeyTile& tile) {
      load_values(first_key(tile), job.kind == Kind::kRetry && tile.partial);
    };
    KeyTile last = {-1};
    Path(arguments_, job).for_each([&](const KeyTile& tile) {
      shared_.k_ring.wait_drained(k_stage_);
      if (lane() == 0) shared_.key_tiles[k_stage_.index] = tile;
      load(shared_.k[k_stage_.index], arguments_.k_map, first_key(tile),
           shared_.k_ring.filled(k_stage_));
      k_stage_.advance();
      if (last.block >= 0) load_values_of(last);
      last = tile;
    });
    load_values_of(last);
  }

  __device__ __forceinline__ void load_values(const RowIndex& first, bool clean) {
    auto& tile = shared_.v[v_stage_.index];
    Barrier& filled = shared_.v_ring.filled(v_stage_);
    shared_.v_ring.wait_drained(v_stage_);
    v_stage_.advance();
    load(tile, arguments_.v_map, first, clean ? shared_.v_to_clean : filled);
    if (!clean) return;
    shared_.v_to_clean.wait(cleaned_++ % 2);
    clear_non_finite(tile);
    publish_shared();
    __syncwarp();
    if (lane() == 0) filled.arrive();
  }

  __device__ __forceinline__ void load(typename Layout::Keys& tile, const CUtensorMap& map,
                                       const RowIndex& first, Barrier& arrived) const {
    __syncwarp();  // No lane may still be waiting on a barrier that is about to move on.
    if (lane() != 0) return;
    arrived.arrive_and_expect_tx(sizeof tile);
    load_keys(tile, map, arguments_.call, first, arrived,
              Layout::kDecode ? CacheHint::EVICT_FIRST : CacheHint::EVICT_NORMAL);
  }

  static constexpr uint32_t kNoTicket = UINT32_MAX;

  const ForwardArguments& arguments_;
  typename Layout::Shared& shared_;
  Cursor<Layout::kStages> k_stage_;
  Cursor<Layout::kStages> v_stage_;
  uint32_t ticket_ = kNoTicket;
  uint32_t cleaned_ = 0;
};

/// This warp is number `warp` of the `warps` that share the work.
__device__ inline void fill_empty_blocks(const ForwardArguments& arguments, uint32_t warp,
                                         uint32_t warps) {
  const Schedule& schedule = arguments.schedule;
  const auto first_row = [&](uint32_t number) {
    const Task task = schedule.grid[number];
    return RowIndex{task.sample, task.kv_head * arguments.call.group + task.member,
                    task.block * kForwardQueries};
  };
  const auto is_empty = [&](uint32_t number) {
    if (number >= schedule.grid.count()) return false;
    const RowIndex first = first_row(number);
    return schedule.by_query.of(first.sample, first.head, first.row / kForwardQueries).empty();
  };

  for (uint32_t base = warp; base < schedule.grid.count(); base += warps * kWarpSize) {
    uint32_t empty = __ballot_sync(kWholeWarp, is_empty(base + lane() * warps));
    for (; empty != 0; empty &= empty - 1) {
      const RowIndex first = first_row(base + (__ffs(empty) - 1) * warps);
      clear_rows(arguments.out, first, kForwardQueries, lane(), kWarpSize);
      if (arguments.lse.data == nullptr) continue;
      const float sink = sink_of<float>(arguments.call.scoring.sinks, first.head);
      const int32_t end = min(first.row + kForwardQueries, arguments.call.queries);
      for (int32_t row = first.row + lane(); row < end; row += kWarpSize) {
        *address_of<float>(arguments.lse, first.sample, first.head, row) = sink;
      }
    }
  }
}

}  // namespace maskfuse::cuda::sm90
