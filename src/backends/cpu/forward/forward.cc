// The forward pass: shares blocks out among threads, and writes their results.
#include <atomic>

#include "backends/cpu/cpu.h"
#include "backends/cpu/forward/attender.h"
#include "backends/cpu/forward/segments.h"
#include "backends/cpu/forward/task_order.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

class Forward {
 public:
  Forward(const Problem& problem, const View& out, const std::optional<View>& lse)
      : problem_(problem), out_(out), lse_(lse) {}

  void run() {
    const Plan& plan = *problem_.plan;
    const int64_t blocks = partition_.size();
    constexpr int64_t kTasksToBalance = 32;  // On each thread.
    if (order_.shares_pages() ||
        (problem_.threads > 1 &&
         plan.widest_row() * kTasksToBalance * problem_.threads > plan.mean_row() * blocks)) {
      shares_ = segments_.count(plan.widest_row());
    }
    if (shares_ > 1) {
      partials_.resize(blocks * segments_.most());
      unfinished_ = std::vector<std::atomic<int64_t>>(blocks);
      for (auto& shares : unfinished_) shares = shares_;
    }
    share_tasks({blocks * shares_, partition_.cost(plan.widest_row() / shares_), problem_.threads,
                 partition_.cost(plan.mean_row() / shares_)},
                [this](Tasks& tasks) { work(tasks); });
  }

 private:
  Partial new_partial() const { return Partial(problem_.value_size, padded(most_lanes(problem_))); }

  void work(Tasks& tasks) {
    std::optional<int64_t> task = tasks.next();
    if (!task) return;
    Attender attender(problem_, kernels_, layout_);
    Tiler tiler(problem_, *store_);
    const auto visit_for = [&](int64_t index) {
      return tiler.visit(partition_[order_(index, shares_).block]);
    };
    Partial whole = new_partial();
    std::optional<Partial> segment;
    std::optional<Visit> ahead;
    for (; task; task = tasks.next()) {
      const Visit visit = ahead ? *ahead : visit_for(*task);
      ahead = tasks.holds_next() ? std::optional(visit_for(*task + 1)) : std::nullopt;
      attender.start(visit);
      if (layout_ == Layout::kKeyMajor) {
        if (ahead) attender.scorer().prefetch(*ahead, {&problem_.q});
        attender.scorer().prefetcher().push(out_, visit.block);
      }
      if (shares_ > 1) {
        attend_share(order_(*task, shares_), visit, attender);
        continue;
      }
      segments_.for_each(*visit.tiles, [&](int64_t number, Range tiles) {
        if (number == 0) return attender.attend(tiles, whole);
        if (!segment) segment = new_partial();
        attender.attend(tiles, *segment);
        join(kernels_, whole, *segment);
      });
      write_result(kernels_, whole, visit.block, problem_.scoring.sinks, out_, lse_);
    }
  }

  /// The thread that ends a block's last share joins all of its segments.
  void attend_share(TaskOrder::Task task, const Visit& visit, Attender& attender) {
    const int64_t block = task.block;
    const auto parts = std::span(partials_).subspan(block * segments_.most(), segments_.most());
    segments_.for_each(*visit.tiles, [&](int64_t number, Range tiles) {
      if (number % shares_ != task.share) return;
      parts[number] = std::make_unique<Partial>(new_partial());
      attender.attend(tiles, *parts[number]);
    });
    if (--unfinished_[block] > 0) return;
    for (const auto& part : parts.subspan(1)) {
      if (part) join(kernels_, *parts[0], *part);
    }
    write_result(kernels_, *parts[0], visit.block, problem_.scoring.sinks, out_, lse_);
    for (auto& part : parts) part.reset();
  }

  const Problem& problem_;
  const View& out_;
  const std::optional<View>& lse_;
  const Kernels& kernels_ = kernels();
  Partition partition_{problem_};
  Segments segments_{problem_, partition_};
  TaskOrder order_{problem_, partition_};
  Layout layout_ = forward_layout(problem_, kernels_);
  std::shared_ptr<const TileStore> store_ = TileStore::of(problem_, kernels_.tiling(layout_));
  int64_t shares_ = 1;  // The tasks that a block's segments are dealt to.
  std::vector<std::unique_ptr<Partial>> partials_;
  std::vector<std::atomic<int64_t>> unfinished_;
};

}  // namespace

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  Forward(problem, out, lse).run();
}

}  // namespace maskfuse::cpu
