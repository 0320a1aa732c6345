// The forward pass: shares blocks out among threads, and writes their results.
#include <atomic>

#include "backends/cpu/attender.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/tiler.h"
#include "core/text.h"
#include "core/threads.h"
#include "maskfuse/runtime.h"

namespace maskfuse::cpu {
namespace {

/// With few blocks in a sample, their keys are cut into segments, so that many threads have work.
/// The cuts depend on one sample's shape alone.
int64_t segment_keys(const Problem& problem, const Partition& partition) {
  constexpr int64_t kWantedTasks = 32;
  constexpr int64_t kLeastKeys = 512;
  const int64_t wanted = ceil_div(kWantedTasks, partition.per_sample());
  const int64_t least = problem.head_size + problem.value_size > 128 ? kLeastKeys : 2 * kLeastKeys;
  int64_t segments = std::min(wanted, problem.keys / least);
  if (segments < 2 && partition.per_sample() == 1 && problem.keys >= kLeastKeys) segments = 2;
  if (segments < 2) return problem.keys;
  return round_up<int64_t>(ceil_div(problem.keys, segments), kWordBits);
}

/// With few lanes, too much of each vector would idle in the key-major layout.
Layout layout_for(const Problem& problem, const Kernels& kernels, int lanes) {
  const int most = kernels.pairs_up(problem.q.dtype) ? kernels.width / 2 : 3 * kernels.width / 4;
  return lanes <= most ? Layout::kLaneMajor : Layout::kKeyMajor;
}

class Forward {
 public:
  Forward(const Problem& problem, const View& out, const std::optional<View>& lse)
      : problem_(problem),
        out_(out),
        lse_(lse),
        partition_(problem),
        layout_(layout_for(problem, kernels_, partition_.most_lanes())),
        blocks_(problem.batch * partition_.per_sample()),
        segment_keys_(segment_keys(problem, partition_)),
        store_(TileStore::of(problem, kernels_.tiling(layout_), segment_keys_)),
        segments_(store_->segments()) {}

  void run() {
    const double cost = partition_.cost(std::min(segment_keys_, problem_.plan->widest_row()));
    const int64_t count = blocks_ * segments_;
    if (segments_ > 1) {
      partials_.resize(count);
      unfinished_ = std::vector<std::atomic<int64_t>>(blocks_);
      for (auto& segments : unfinished_) segments = segments_;
    }
    const double mean_cost = partition_.cost(problem_.plan->mean_row() / segments_);
    share_tasks({count, cost, problem_.threads, mean_cost}, [this](Tasks& tasks) { work(tasks); });
  }

 private:
  Visit visit_for(int64_t task, Tiler& tiler) const {
    const int64_t begin = task % segments_ * segment_keys_;
    const int64_t end = std::min(begin + segment_keys_, problem_.keys);
    return tiler.visit(partition_[task / segments_],
                       {static_cast<int32_t>(begin), static_cast<int32_t>(end)});
  }

  void work(Tasks& tasks) {
    std::optional<int64_t> task = tasks.next();
    if (!task) return;
    Attender attender(problem_, kernels_, layout_);
    Tiler tiler(problem_, *store_);
    Partial partial(problem_.value_size, padded(partition_.most_lanes()));
    std::optional<Visit> ahead;
    for (; task; task = tasks.next()) {
      const Visit visit = ahead ? *ahead : visit_for(*task, tiler);
      ahead = tasks.holds_next() ? std::optional(visit_for(*task + 1, tiler)) : std::nullopt;
      if (layout_ == Layout::kKeyMajor) {
        Prefetcher& prefetcher = attender.scorer().prefetcher();
        prefetcher.clear();
        if (ahead) attender.scorer().prefetch(*ahead, {&problem_.q});
        prefetcher.push(out_, visit.block);
      }
      if (segments_ == 1) {
        attender.attend(visit, partial);
        write_result(kernels_, partial, visit.block, problem_.scoring.sinks, out_, lse_);
      } else {
        attend_segment(*task, visit, attender);
      }
    }
  }

  /// The thread that ends a block's last segment joins them all, in order.
  void attend_segment(int64_t task, const Visit& visit, Attender& attender) {
    partials_[task] =
        std::make_unique<Partial>(problem_.value_size, padded(partition_.most_lanes()));
    attender.attend(visit, *partials_[task]);
    const int64_t block = task / segments_;
    if (--unfinished_[block] > 0) return;
    const auto parts = std::span(partials_).subspan(block * segments_, segments_);
    for (const auto& part : parts.subspan(1)) join(kernels_, *parts[0], *part);
    write_result(kernels_, *parts[0], visit.block, problem_.scoring.sinks, out_, lse_);
    for (auto& part : parts) part.reset();
  }

  const Problem& problem_;
  const View& out_;
  const std::optional<View>& lse_;
  const Kernels& kernels_ = kernels();
  Partition partition_;
  Layout layout_;
  int64_t blocks_;
  int64_t segment_keys_;
  std::shared_ptr<const TileStore> store_;
  int64_t segments_;
  std::vector<std::unique_ptr<Partial>> partials_;
  std::vector<std::atomic<int64_t>> unfinished_;
};

}  // namespace

Work work(const Problem& problem) {
  const Partition partition(problem);
  const Layout layout = layout_for(problem, kernels(), partition.most_lanes());
  const auto store = TileStore::of(problem, kernels().tiling(layout));
  Tiler tiler(problem, *store);
  int64_t pairs = 0;
  for (int64_t index = 0; index < problem.batch * partition.per_sample(); ++index) {
    const Visit visit = tiler.visit(partition[index], all_keys(problem));
    for (const Tile& tile : visit.tiles->tiles()) {
      pairs += int64_t{tile.size()} * (layout == Layout::kLaneMajor
                                           ? visit.block.lanes()
                                           : lane_range(tile.lanes, kernels().width).size());
    }
  }
  return {pairs, concat(simd_target(), layout == Layout::kLaneMajor ? ", streamed" : ", tiled")};
}

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Forward(problem, out, lse).run();
}

}  // namespace maskfuse::cpu
