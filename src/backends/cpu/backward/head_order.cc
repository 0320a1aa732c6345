#include "backends/cpu/backward/head_order.h"

namespace maskfuse::cpu {
namespace {

constexpr double kCostOverForward = 2.5;  // Five products against two.
constexpr double kLeastCostToHelp = 8e6;  // For each thread that works on a head.

/// The keys that a typical row of the sample spans.
int64_t typical_keys(const Problem& problem, int64_t sample) {
  constexpr int64_t kProbes = 8;
  const PlanView plan = problem.plan->view();
  int64_t keys = 0;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const Row row = plan.row(sample, 0, (2 * probe + 1) * problem.queries / (2 * kProbes));
    keys += spanned_keys(spans_of(plan, row));
  }
  return keys / kProbes;
}

}  // namespace

HeadOrder::HeadOrder(const Problem& problem, const Partition& partition)
    : kv_heads_(problem.kv_heads),
      blocks_(partition.per_kv_head()),
      sharing_(problem.batch * kv_heads_,
               kCostOverForward * partition.cost(problem.keys) * static_cast<double>(blocks_),
               problem.threads) {
  for (int64_t sample = 0; sample < problem.batch; ++sample)
    samples_.emplace_back(kCostOverForward * partition.cost(typical_keys(problem, sample)), sample);
  std::ranges::sort(samples_, std::greater());

  const auto useful = std::min(
      static_cast<int64_t>(block_cost(0) * static_cast<double>(blocks_) / kLeastCostToHelp),
      blocks_);
  if (useful < 2) return;
  sharing_.threads = Sharing(size() * useful, kLeastCostToHelp, problem.threads).threads;
  are_shared_ = sharing_.threads > 1;
}

}  // namespace maskfuse::cpu
