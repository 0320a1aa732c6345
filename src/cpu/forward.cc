// The forward pass: shares blocks out among threads, and writes their results.
#include <atomic>

#include "core/threads.h"
#include "cpu/attender.h"
#include "cpu/cpu.h"
#include "cpu/schedule.h"

namespace maskfuse::cpu {
namespace {

/// With few blocks in a sample, their keys are cut into segments, so that many threads have work.
/// The cuts depend on one sample's shape alone.
int64_t segment_keys(const Problem& problem, const Partition& partition) {
  constexpr int64_t kWantedTasks = 32;
  constexpr int64_t kLeastKeys = 1024;
  const int64_t segments =
      std::min(ceil_div(kWantedTasks, partition.per_sample()), problem.keys / kLeastKeys);
  return round_up<int64_t>(ceil_div(problem.keys + 1, std::max<int64_t>(segments, 1)), kTileKeys);
}

class Forward {
 public:
  Forward(const Problem& problem, const View& out, const std::optional<View>& lse)
      : problem_(problem),
        out_(out),
        lse_(lse),
        partition_(problem),
        // With so few lanes, most of each vector would idle in the key-major layout.
        layout_(4 * partition_.most_lanes() <= 3 * kernels_.width ? Layout::kLaneMajor
                                                                  : Layout::kKeyMajor),
        blocks_(problem.batch * partition_.per_sample()),
        segment_keys_(segment_keys(problem, partition_)),
        segments_(std::max<int64_t>(ceil_div(problem.keys, segment_keys_), 1)) {}

  void run() {
    const double cost = block_cost(problem_, partition_, std::min(segment_keys_, problem_.keys));
    const int64_t count = blocks_ * segments_;
    if (segments_ > 1) {
      partials_.resize(count);
      unfinished_ = std::vector<std::atomic<int64_t>>(blocks_);
      for (auto& segments : unfinished_) segments = segments_;
    }
    share_tasks(count, threads_for(problem_, cost * static_cast<double>(count)), batch_for(cost),
                [this](Tasks& tasks) { work(tasks); });
  }

 private:
  struct Task {
    int64_t index;
    Block block;
    const TileList* tiles;
  };

  Task prepare(int64_t index, Tiler& tiler) const {
    const Block block = partition_[index / segments_];
    const int64_t begin = index % segments_ * segment_keys_;
    const int64_t end = std::min(begin + segment_keys_, problem_.keys);
    return {index, block,
            &tiler.tiles(block, {static_cast<int32_t>(begin), static_cast<int32_t>(end)})};
  }

  void work(Tasks& tasks) {
    std::optional<int64_t> index = tasks.next();
    if (!index) return;
    Attender attender(problem_, kernels_, layout_);
    Tiler tiler(problem_, attender.scorer().lane_width());
    Partial partial(problem_.value_size, padded(partition_.most_lanes()));
    std::optional<Task> ahead;
    for (; index; index = tasks.next()) {
      const Task task = ahead ? *ahead : prepare(*index, tiler);
      ahead = tasks.holds_next() ? std::optional(prepare(*index + 1, tiler)) : std::nullopt;
      if (layout_ == Layout::kKeyMajor) prefetch(task, ahead, attender.scorer().prefetcher());
      if (segments_ == 1) {
        attender.attend(task.block, *task.tiles, partial);
        write_result(kernels_, partial, task.block, problem_.sinks, out_, lse_);
      } else {
        attend_segment(task, attender);
      }
    }
  }

  /// This task's results and the next task's first inputs, the most urgent last.
  void prefetch(const Task& task, const std::optional<Task>& ahead, Prefetcher& prefetcher) const {
    const auto push_lanes = [&](const ConstView& array, const Block& block, int count) {
      prefetcher.push(rows_of(array, block.sample, block.first_head, block.first_query, count));
    };
    prefetcher.clear();
    if (ahead && !ahead->tiles->tiles().empty()) {
      const Block& block = ahead->block;
      const Tile& first = ahead->tiles->tiles().front();
      prefetcher.push(rows_of(problem_.v, block.sample, block.kv_head, first.begin, first.size()));
      prefetcher.push(rows_of(problem_.k, block.sample, block.kv_head, first.begin, first.size()));
      push_lanes(problem_.q, block,
                 std::min(block.queries, lane_range(ahead->tiles->lanes(), 1).end));
    }
    push_lanes(out_, task.block, task.block.queries);
  }

  /// The thread that ends a block's last segment joins them all, in order.
  void attend_segment(const Task& task, Attender& attender) {
    partials_[task.index] =
        std::make_unique<Partial>(problem_.value_size, padded(partition_.most_lanes()));
    attender.attend(task.block, *task.tiles, *partials_[task.index]);
    const int64_t block = task.index / segments_;
    if (--unfinished_[block] > 0) return;
    const auto parts = std::span(partials_).subspan(block * segments_, segments_);
    for (const auto& part : parts.subspan(1)) join(kernels_, *parts[0], *part);
    write_result(kernels_, *parts[0], task.block, problem_.sinks, out_, lse_);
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
  int64_t segments_;
  std::vector<std::unique_ptr<Partial>> partials_;
  std::vector<std::atomic<int64_t>> unfinished_;
};

}  // namespace

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Forward(problem, out, lse).run();
}

}  // namespace maskfuse::cpu
