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
      Job job = shared_.jobs[slot.index];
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
  using Job = typename Layout::Job;
  using Path = typename Layout::Path;

  /// A block's first ticket is its own number. Each ticket that is a task leads to one more draw,
  /// so the counter comes round to zero with the last.
  __device__ uint32_t draw_ticket() {
    const Schedule& schedule = arguments_.schedule;
    if (ticket_ == kNoTicket) return blockIdx.x;
    if (ticket_ >= schedule.tasks) return ticket_;
    return gridDim.x + uniform(lane() == 0 ? atomicInc(schedule.counter, schedule.tasks - 1) : 0);
  }

  __device__ Job next_job() {
    while ((ticket_ = draw_ticket()) < arguments_.schedule.tasks) {
      Job job = Layout::job_of(arguments_, arguments_.schedule.task(ticket_));
      job.tiles = Path(arguments_, job).tiles();
      if (job.tiles > 0) return job;
      if (Layout::kDecode) mark_part_empty(job);
    }
    return {Kind::kPause};
  }

  __device__ void mark_part_empty(const Job& job) {
    for (int row = lane(); row < arguments_.split.heads * arguments_.call.queries;
         row += kWarpSize) {
      const RowIndex query = Layout::query_in(arguments_, job, row);
      Layout::sums_of(arguments_, Layout::result_of(arguments_, job, query)) = {-kInfinity<float>,
                                                                                0};
    }
  }

  __device__ void hand_over(const Job& job, Cursor<Layout::kJobs> slot) {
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
  __device__ __forceinline__ void load_tiles(const Job& job) {
    const int32_t kv_head = job.head / arguments_.call.group;
    const auto first_key = [&](const KeyTile& tile) {
      return RowIndex{job.sample, kv_head, Layout::first_key(arguments_, job, tile.block)};
    };
    const auto load_values_of = [&](const KeyTile& tile) {
      load_values(first_key(tile), job.kind == Kind::kRetry && may_hide<Layout>(arguments_, tile));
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

  template <class AnyTile>
  __device__ __forceinline__ void load(AnyTile& tile, const CUtensorMap& map, const RowIndex& first,
                                       Barrier& arrived) const {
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
template <class Layout>
__device__ void fill_empty_blocks(const ForwardArguments& arguments, uint32_t warp,
                                  uint32_t warps) {
  const Schedule& schedule = arguments.schedule;
  const auto job_of = [&](uint32_t number) {
    return Layout::job_of(arguments, schedule.grid[number]);
  };
  const auto is_empty = [&](uint32_t number) {
    if (number >= schedule.grid.count()) return false;
    const auto job = job_of(number);
    return schedule.by_query.of(job.sample, job.head, job.block).empty();
  };

  for (uint32_t base = warp; base < schedule.grid.count(); base += warps * kWarpSize) {
    uint32_t empty = __ballot_sync(kWholeWarp, is_empty(base + lane() * warps));
    for (; empty != 0; empty &= empty - 1) {
      const auto job = job_of(base + (__ffs(empty) - 1) * warps);
      const auto [first, end, first_key] = Layout::corner_of(arguments, job);
      clear_rows<(Layout::kValues > 128)>(arguments.out, {job.sample, job.head, first}, end - first,
                                          lane(), kWarpSize);
      if (arguments.lse.data == nullptr) continue;
      const float sink = sink_of<float>(arguments.call.scoring.sinks, job.head);
      for (int32_t row = first + lane(); row < end; row += kWarpSize) {
        *address_of<float>(arguments.lse, job.sample, job.head, row) = sink;
      }
    }
  }
}

}  // namespace maskfuse::cuda::sm90
