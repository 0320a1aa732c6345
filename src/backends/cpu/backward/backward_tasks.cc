#include "backends/cpu/backward/backward_tasks.h"

namespace maskfuse::cpu {
namespace {

constexpr double kCostOverForward = 2.5;  // Five products against two.

// A head that is split computes its scores twice: once for d_q, and once for d_k and d_v.
constexpr double kSplitCost = 1.5;
constexpr double kSmallestToSplit = 4e6;

/// The keys that a typical row of the sample spans.
double typical_keys(const Problem& problem, int64_t sample) {
  constexpr int64_t kProbes = 8;
  const PlanView plan = problem.plan->view();
  double keys = 0;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const Row row = plan.row(sample, 0, (2 * probe + 1) * problem.queries / (2 * kProbes));
    keys += static_cast<double>(spanned_keys(spans_of(plan, row)));
  }
  return keys / kProbes;
}

void split_head(const BackwardTask& whole, int threads, std::vector<BackwardTask>& tasks) {
  const int32_t pieces = 4 * threads;
  const int32_t keys = round_up(ceil_div(whole.keys.end, pieces), kWordBits);
  for (int32_t begin = 0; begin < whole.keys.end; begin += keys) {
    BackwardTask& piece = tasks.emplace_back(whole);
    piece.keys = {begin, std::min(begin + keys, whole.keys.end)};
    piece.for_queries = false;
  }
  const int64_t blocks = ceil_div<int64_t>(whole.blocks, pieces);
  for (int64_t first = 0; first < whole.blocks; first += blocks) {
    BackwardTask& piece = tasks.emplace_back(whole);
    piece.first_block += first;
    piece.blocks = std::min(blocks, whole.blocks - first);
    piece.for_keys = false;
  }
}

}  // namespace

BackwardTasks backward_tasks(const Problem& problem, const Partition& partition) {
  const double head_cost = kCostOverForward * partition.cost(problem.keys) *
                           static_cast<double>(partition.per_kv_head());
  const int threads = head_cost > kSmallestToSplit ? problem.threads : 1;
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
  std::vector<BackwardTask> tasks;
  std::vector<BackwardTask> pieces;
  for (int64_t rank = 0; rank < heads; ++rank) {
    const auto [cost, sample] = samples[rank / problem.kv_heads];
    const int64_t head = sample * problem.kv_heads + rank % problem.kv_heads;
    const BackwardTask whole = {.first_block = head * partition.per_kv_head(),
                                .blocks = partition.per_kv_head(),
                                .keys = all_keys(problem)};
    if (cost > kSplitCost * total / threads || (splits_left_over && rank >= heads - left_over)) {
      split_head(whole, threads, pieces);
    } else {
      tasks.push_back(whole);
    }
  }
  tasks.insert(tasks.end(), pieces.begin(), pieces.end());
  const Sharing sharing(std::ssize(tasks), pieces.empty() ? head_cost : kLargeTask,
                        problem.threads);
  return {std::move(tasks), sharing};
}

}  // namespace maskfuse::cpu
