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

/// The K/V heads that a few queries stream together. In [B, L, H, D] one head alone would read a
/// short piece of every page, and memory serves whole pages twice as fast.
int bundle_size(const Problem& problem, const Segments& segments, int width) {
  const auto is_side_by_side = [&](const ConstView& array) {
    return array.strides[1] == array.shape[3] && array.strides[3] == 1 &&
           array.shape[3] % width == 0;
  };
  if (!is_side_by_side(problem.k) || !is_side_by_side(problem.v) || problem.plan->shape().heads > 1)
    return 1;
  const int64_t tasks =
      problem.batch * problem.kv_heads * segments.count(problem.plan->widest_row());
  const int64_t most_for_balance = std::max<int64_t>(tasks / (2 * problem.threads), 1);
  int64_t size = std::min<int64_t>(kStreamedLanes / most_lanes(problem), most_for_balance);
  while (problem.kv_heads % size != 0) --size;
  return static_cast<int>(size);
}

template <class Real>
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
  Partial<Real> new_partial() const {
    return Partial<Real>(problem_.value_size, padded(partition_.lanes()));
  }

  void work(Tasks& tasks) {
    std::optional<int64_t> task = tasks.next();
    if (!task) return;
    Attender<Real> attender(problem_, kernels_, layout_);
    Tiler tiler(problem_, *store_);
    const auto visit_for = [&](int64_t index) {
      return tiler.visit(partition_[order_(index, shares_).block]);
    };
    Partial<Real> whole = new_partial();
    std::optional<Partial<Real>> segment;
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
  void attend_share(TaskOrder::Task task, const Visit& visit, Attender<Real>& attender) {
    const int64_t block = task.block;
    const auto parts = std::span(partials_).subspan(block * segments_.most(), segments_.most());
    segments_.for_each(*visit.tiles, [&](int64_t number, Range tiles) {
      if (number % shares_ != task.share) return;
      parts[number] = std::make_unique<Partial<Real>>(new_partial());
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
  const Kernels<Real>& kernels_ = kernels<Real>(problem_.q.dtype);
  Layout layout_ = forward_layout(problem_, kernels_);
  Segments segments_{problem_, Partition(problem_)};
  Partition partition_{problem_, layout_ == Layout::kLaneMajor
                                     ? bundle_size(problem_, segments_, kernels_.width)
                                     : 1};
  TaskOrder order_{problem_, partition_};
  std::shared_ptr<const TileStore> store_ =
      TileStore::of(problem_, kernels_.tiling(layout_), partition_.bundle());
  int64_t shares_ = 1;  // The tasks that a block's segments are dealt to.
  std::vector<std::unique_ptr<Partial<Real>>> partials_;
  std::vector<std::atomic<int64_t>> unfinished_;
};

}  // namespace

void forward(const Problem& problem, const View& out, const std::optional<View>& lse) {
  with_real(problem.q.dtype, [&]<class Real>(Real) { Forward<Real>(problem, out, lse).run(); });
}

}  // namespace maskfuse::cpu
