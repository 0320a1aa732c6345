// The backward pass: runs its tasks, a block at a time.
#include <numeric>

#include "backends/cpu/backward/backward_tasks.h"
#include "backends/cpu/backward/bias_gradient.h"
#include "backends/cpu/backward/differentiator.h"
#include "backends/cpu/cpu.h"
#include "backends/cpu/tiles/tiler.h"
#include "core/elements.h"

namespace maskfuse::cpu {
namespace {

class Backward {
 public:
  explicit Backward(const BackwardCall& call) : call_(call) {}

  void run() {
    if (gradients_.d_sinks) sink_terms_.resize(problem_.batch * problem_.heads * problem_.queries);
    const BackwardTasks all = backward_tasks(problem_, partition_);
    share_tasks(all.sharing, [&](Tasks& tasks) { work(all.list, tasks); });
    if (gradients_.d_bias) write_bias_gradient(call_);
    if (gradients_.d_sinks) sum_sinks();
  }

 private:
  void work(const std::vector<BackwardTask>& list, Tasks& tasks) {
    Differentiator differentiator(call_);
    Tiler tiler(problem_, *call_.store);
    std::optional<KeySums> sums;
    std::optional<Visit> ahead;
    while (const auto index = tasks.next()) {
      const BackwardTask& task = list[*index];
      Wanted wanted = {.d_q = task.for_queries};
      if (task.for_queries && gradients_.d_sinks) wanted.sink_terms = sink_terms_.data();
      if (task.for_keys) {
        if (!sums || sums->capacity() < task.keys.size()) sums.emplace(problem_, task.keys.size());
        sums->start(task.keys);
        wanted.key_sums = &*sums;
      }
      const int64_t end = task.first_block + task.blocks;
      for (int64_t at = task.first_block; at < end && tasks.go_on(); ++at) {
        const Visit visit = ahead ? *ahead : tiler.visit(partition_[at]);
        ahead.reset();
        if (at + 1 < end) {
          ahead = tiler.visit(partition_[at + 1]);
        } else if (tasks.holds_next()) {
          ahead = tiler.visit(partition_[list[*index + 1].first_block]);
        }
        differentiator.start(visit);
        prefetch(visit, ahead, at + 1 == end, differentiator.scorer());
        differentiator.run(wanted);
      }
      const Block first = partition_[task.first_block];
      if (task.for_keys) sums->write(call_.kernels, first.sample, first.kv_head, gradients_);
    }
  }

  /// This block's results and the next one's first inputs, the most urgent last.
  void prefetch(const Visit& visit, const std::optional<Visit>& ahead, bool ends_head,
                Scorer& scorer) const {
    Prefetcher& prefetcher = scorer.prefetcher();
    if (ends_head) {
      const int64_t keys = std::min<int64_t>(problem_.keys, 2 * kTileKeys);
      for (const View* array : {&gradients_.d_v, &gradients_.d_k}) {
        prefetcher.push(rows_of(*array, visit.block.sample, visit.block.kv_head, 0, keys));
      }
    }
    if (ahead) scorer.prefetch(*ahead, {&call_.upstream.out, &call_.upstream.d_out, &problem_.q});
    prefetcher.push(gradients_.d_q, visit.block);
  }

  void sum_sinks() const {
    for (int64_t head = 0; head < problem_.heads; ++head) {
      double sum = 0;
      for (int64_t sample = 0; sample < problem_.batch; ++sample) {
        const float* terms = &sink_terms_[(sample * problem_.heads + head) * problem_.queries];
        sum = std::accumulate(terms, terms + problem_.queries, sum);
      }
      put(sum, *gradients_.d_sinks, head);
    }
  }

  const BackwardCall& call_;
  const Problem& problem_ = call_.problem;
  const Gradients& gradients_ = call_.gradients;
  const Partition& partition_ = call_.partition;
  std::vector<float> sink_terms_;
};

}  // namespace

void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  if (!problem.q.empty()) return Backward({problem, upstream, gradients}).run();
  for (const auto& gradient :
       {{gradients.d_k}, {gradients.d_v}, gradients.d_bias, gradients.d_sinks}) {
    if (gradient) fill_zero(*gradient);
  }
}

}  // namespace maskfuse::cpu
