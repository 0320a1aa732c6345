#include "backends/cpu/tiles/query_order.h"

#include <numeric>
#include <utility>

#include "backends/cpu/tiles/block.h"
#include "core/threads.h"

namespace maskfuse::cpu {
namespace {

/// From the first key that a row spans to the last. An empty row lies after all others.
Range reach_of(const PlanView& plan, Row row) {
  if (row.count == 0) return {INT32_MAX, INT32_MAX};
  return {plan.spans[row.first].begin, plan.spans[row.first + row.count - 1].end};
}

/// Nearly all masks move only to the right, but for a few global or padded rows.
bool goes_back_and_forth(const PlanView& plan, std::span<const Row> rows) {
  int returns = 0;
  Range before = {0, 0};
  for (const Row row : rows) {
    const Range reach = reach_of(plan, row);
    returns += static_cast<int>(reach.begin < before.begin || reach.end < before.end);
    before = reach;
  }
  return returns > 1;
}

/// The keys that a vector of queries would visit in this order, summed over a sample of them.
int64_t sampled_work(const PlanView& plan, std::span<const Row> rows,
                     std::span<const int64_t> order, int64_t keys) {
  constexpr int64_t kMostProbes = 32;
  const int64_t vectors = std::ssize(order) / kWidestVector;
  const int64_t probes = std::min(vectors, kMostProbes);
  std::vector<Word> seen(ceil_div<int64_t>(keys, kWordBits));
  int64_t work = 0;
  for (int64_t probe = 0; probe < probes; ++probe) {
    const int64_t first = (2 * probe + 1) * vectors / (2 * probes) * kWidestVector;
    for (const int64_t query : order.subspan(first, kWidestVector)) {
      for (const Span& span : spans_of(plan, rows[query])) {
        for (int32_t w = span.first_word(); w < span.end_word(); ++w)
          seen[w] |= span.word(plan.pool, w);
      }
    }
    for (Word& word : seen) work += std::popcount(std::exchange(word, 0));
  }
  return work;
}

/// The queries sorted by their reach, or nothing if that saves little.
std::vector<int64_t> better_order(const PlanView& plan, std::span<const Row> rows, int64_t keys) {
  if (!goes_back_and_forth(plan, rows)) return {};
  std::vector<int64_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t work_before = sampled_work(plan, rows, order, keys);
  std::ranges::stable_sort(order, {}, [&](int64_t query) {
    const Range reach = reach_of(plan, rows[query]);
    return std::pair(reach.begin, reach.end);
  });
  if (4 * sampled_work(plan, rows, order, keys) >= 3 * work_before) return {};
  return order;
}

}  // namespace

std::shared_ptr<const QueryOrder> QueryOrder::of(const Problem& problem) {
  const Plan& plan = *problem.plan;
  if (problem.queries <= kBlockLanes || plan.view().query_stride == 0) return nullptr;
  auto order = plan.derived().get<QueryOrder>({}, [&] { return QueryOrder(plan); });
  return order->orders_.empty() ? nullptr : order;
}

QueryOrder::QueryOrder(const Plan& plan) {
  if (const auto given = plan.query_order(); !given.empty()) {
    orders_.emplace_back(given.begin(), given.end());
    return;
  }
  const auto [samples, heads, queries, keys] = plan.shape();
  samples_ = samples;
  heads_ = heads;
  InterruptPoll poll;
  for (int64_t index = 0; index < samples * heads; ++index) {
    auto order = better_order(plan.view(), plan.rows().subspan(index * queries, queries), keys);
    poll.after(queries);
    if (order.empty()) continue;
    orders_.resize(samples * heads);
    orders_[index] = std::move(order);
  }
}

}  // namespace maskfuse::cpu
