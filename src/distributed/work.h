#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "maskfuse/distributed.h"
#include "plan/key_counter.h"

namespace maskfuse::distributed {

/// Calls visit(query, row) for the chunk's rows in each sample and head that the plan tells apart.
template <class Visit>
void for_each_row(const Plan& plan, Chunk chunk, const Visit& visit) {
  const PlanView view = plan.view();
  for (int64_t b = 0; b < plan.shape().batch; ++b) {
    for (int64_t h = 0; h < plan.shape().heads; ++h) {
      for (int32_t i = chunk.begin; i < chunk.end; ++i) visit(i, spans_of(view, view.row(b, h, i)));
    }
  }
}

/// The visible pairs of any run of queries.
class Work {
 public:
  explicit Work(const Plan& plan) : before_(plan.shape().queries + 1) {
    const KeyCounter count(plan);
    for_each_row(plan, all(), [&](int32_t query, std::span<const Span> row) {
      for (const Span& span : row) before_[query + 1] += count(span);
    });
    std::partial_sum(before_.begin(), before_.end(), before_.begin());
  }

  Chunk all() const { return {0, static_cast<int32_t>(before_.size() - 1)}; }
  int64_t operator()(Chunk chunk) const { return before_[chunk.end] - before_[chunk.begin]; }

 private:
  std::vector<int64_t> before_;
};

}  // namespace maskfuse::distributed
