// The backward pass: shares the work out so that every sum belongs to one thread.
#include <numeric>

#include "core/elements.h"
#include "core/threads.h"
#include "cpu/cpu.h"
#include "cpu/differentiator.h"

namespace maskfuse::cpu {
namespace {

/// Some blocks of one K/V head, over some of its keys.
struct Task {
  int64_t first_block;
  int64_t blocks;
  Range keys;
  bool for_queries;
  bool for_keys;
};

// A head that is split computes its scores twice: once for d_q, and once for d_k and d_v.
constexpr double kSplitCost = 1.5;
constexpr double kLeastSplitCost = 4e6;

/// The keys that a typical row of the sample spans.
double typical_keys(const Problem& problem, int64_t sample) {
  constexpr int64_t kProbes = 8;
  const PlanView plan = problem.plan->view();
  double keys = 0;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const Row row = plan.row(sample, 0, (2 * probe + 1) * problem.queries / (2 * kProbes));
    for (const Span& span : std::span(plan.spans + row.first, row.count))
      keys += span.end - span.begin;
  }
  return keys / kProbes;
}

void split_head(const Task& whole, int threads, std::vector<Task>& tasks) {
  const int32_t pieces = 4 * threads;
  const int32_t keys = round_up(ceil_div(whole.keys.end, pieces), kWordBits);
  for (int32_t begin = 0; begin < whole.keys.end; begin += keys) {
    tasks.push_back({whole.first_block,
                     whole.blocks,
                     {begin, std::min(begin + keys, whole.keys.end)},
                     false,
                     true});
  }
  const int64_t blocks = ceil_div<int64_t>(whole.blocks, pieces);
  for (int64_t first = 0; first < whole.blocks; first += blocks) {
    tasks.push_back({whole.first_block + first, std::min(blocks, whole.blocks - first), whole.keys,
                     true, false});
  }
}

/// Whole K/V heads, longest first. Those that would leave threads idle are split, and go last.
std::vector<Task> make_tasks(const Problem& problem, const Partition& partition, int threads) {
  std::vector<std::pair<double, int64_t>> samples;
  double total = 0;
  for (int64_t sample = 0; sample < problem.batch; ++sample) {
    const double cost = partition.cost(static_cast<int64_t>(typical_keys(problem, sample)));
    samples.emplace_back(cost, sample);
    total += cost * static_cast<double>(problem.kv_heads);
  }
  std::ranges::sort(samples, std::greater());

  const int64_t heads = problem.batch * problem.kv_heads;
  const int64_t left_over = heads % threads;
  const bool splits_left_over =
      static_cast<double>(left_over) * kSplitCost < threads && heads < int64_t{8} * threads;
  std::vector<Task> tasks;
  std::vector<Task> pieces;
  for (int64_t rank = 0; rank < heads; ++rank) {
    const auto [cost, sample] = samples[rank / problem.kv_heads];
    const Task whole = {
        sample * partition.per_sample() + rank % problem.kv_heads * partition.per_kv_head(),
        partition.per_kv_head(),
        {0, static_cast<int32_t>(problem.keys)},
        true,
        true};
    if (cost > kSplitCost * total / threads || (splits_left_over && rank >= heads - left_over)) {
      split_head(whole, threads, pieces);
    } else {
      tasks.push_back(whole);
    }
  }
  tasks.insert(tasks.end(), pieces.begin(), pieces.end());
  return tasks;
}

class Backward {
 public:
  Backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients)
      : problem_(problem),
        upstream_(upstream),
        gradients_(gradients),
        partition_(problem),
        head_cost_(2.5 * partition_.cost(problem.keys) *
                   static_cast<double>(partition_.per_kv_head())) {}

  void run() {
    if (gradients_.d_sinks) sink_terms_.resize(problem_.batch * problem_.heads * problem_.queries);
    const bool is_worth_splitting = head_cost_ > kLeastSplitCost;
    const std::vector<Task> list =
        make_tasks(problem_, partition_, is_worth_splitting ? problem_.threads : 1);
    const bool is_split = std::ssize(list) > problem_.batch * problem_.kv_heads;
    share_tasks({std::ssize(list), is_split ? kLargeTask : head_cost_, problem_.threads},
                [&](Tasks& tasks) { work(list, tasks); });
    if (gradients_.d_bias) sum_bias();
    if (gradients_.d_sinks) sum_sinks();
  }

 private:
  void work(const std::vector<Task>& list, Tasks& tasks) {
    Differentiator differentiator(problem_, kernels_, upstream_, gradients_);
    Tiler tiler(problem_, kernels_.width);
    std::optional<KeySums> sums;
    std::optional<Visit> ahead;
    while (const auto index = tasks.next()) {
      const Task& task = list[*index];
      Wanted wanted = {.d_q = task.for_queries};
      if (task.for_queries && gradients_.d_sinks) wanted.sink_terms = sink_terms_.data();
      if (task.for_keys) {
        if (!sums || sums->capacity() < task.keys.size()) sums.emplace(problem_, task.keys.size());
        sums->start(task.keys);
        wanted.key_sums = &*sums;
      }
      const int64_t end = task.first_block + task.blocks;
      for (int64_t at = task.first_block; at < end && tasks.go_on(); ++at) {
        const Visit visit = ahead ? *ahead : tiler.visit(partition_[at], task.keys);
        ahead.reset();
        if (at + 1 < end) {
          ahead = tiler.visit(partition_[at + 1], task.keys);
        } else if (tasks.holds_next()) {
          ahead = tiler.visit(partition_[list[*index + 1].first_block], list[*index + 1].keys);
        }
        prefetch(visit, ahead, at + 1 == end, differentiator.prefetcher());
        differentiator.run(visit, wanted);
      }
      const Block first = partition_[task.first_block];
      if (task.for_keys) sums->write(kernels_, first.sample, first.kv_head, gradients_);
    }
  }

  /// This block's results and the next one's first inputs, the most urgent last.
  void prefetch(const Visit& visit, const std::optional<Visit>& ahead, bool ends_head,
                Prefetcher& prefetcher) const {
    prefetcher.clear();
    if (ends_head) {
      const int64_t keys = std::min<int64_t>(problem_.keys, 2 * kTileKeys);
      for (const View* array : {&gradients_.d_v, &gradients_.d_k}) {
        prefetcher.push(rows_of(*array, visit.block.sample, visit.block.kv_head, 0, keys));
      }
    }
    if (ahead)
      ahead->prefetch(prefetcher, {&upstream_.out, &upstream_.d_out, &problem_.q},
                      {&problem_.v, &problem_.k});
    prefetcher.push(visit.block.first_rows(gradients_.d_q));
  }

  /// A pass of its own, in which a task owns some of d_bias and visits every block that adds to it.
  void sum_bias() const {
    const View& d_bias = *gradients_.d_bias;
    if (d_bias.empty()) return;
    fill_zero(d_bias);
    const int64_t query_blocks = partition_.query_blocks();
    const std::array<int64_t, 3> all = {problem_.batch, problem_.heads, query_blocks};
    const std::array<int64_t, 3> owned = {d_bias.shape[0], d_bias.shape[1],
                                          d_bias.shape[2] == 1 ? 1 : query_blocks};
    const int64_t count = owned[0] * owned[1] * owned[2];
    const double cost = head_cost_ * static_cast<double>(problem_.batch * problem_.kv_heads);
    share_tasks({count, cost / static_cast<double>(count), problem_.threads}, [&](Tasks& tasks) {
      Differentiator differentiator(problem_, kernels_, upstream_, gradients_);
      Tiler tiler(problem_, kernels_.width);
      while (const auto task = tasks.next()) {
        for (int64_t visit = 0; visit < all[0] * all[1] * all[2] / count && tasks.go_on();
             ++visit) {
          // Each axis takes its index from the task if it is owned, else from the visit.
          std::array<int64_t, 3> at = {};
          std::array<int64_t, 2> digits = {*task, visit};
          for (int axis = 2; axis >= 0; --axis) {
            int64_t& source = digits[owned[axis] == 1 ? 1 : 0];
            at[axis] = source % all[axis];
            source /= all[axis];
          }
          const int64_t first = at[2] * kBlockLanes;
          const Block block = {
              at[0], at[1] / problem_.group(),
              at[1], first,
              1,     static_cast<int>(std::min<int64_t>(kBlockLanes, problem_.queries - first))};
          differentiator.run(tiler.visit(block, {0, static_cast<int32_t>(problem_.keys)}),
                             {.d_bias = true});
        }
      }
    });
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

  const Problem& problem_;
  const Upstream& upstream_;
  const Gradients& gradients_;
  const Kernels& kernels_ = kernels();
  Partition partition_;
  double head_cost_;

  std::vector<float> sink_terms_;
};

}  // namespace

void backward(const Problem& problem, const Upstream& upstream, const Gradients& gradients) {
  if (!problem.q.empty()) return Backward(problem, upstream, gradients).run();
  for (const auto& gradient :
       {{gradients.d_k}, {gradients.d_v}, gradients.d_bias, gradients.d_sinks}) {
    if (gradient) fill_zero(*gradient);
  }
}

}  // namespace maskfuse::cpu
