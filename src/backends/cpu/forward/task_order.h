#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "backends/cpu/tiles/partition.h"

namespace maskfuse::cpu {

/// The order of forward's tasks, which changes no bit. Samples that share pages take turns at each
/// segment of them, so the first reads it from memory and the others from the processor's cache.
class TaskOrder {
 public:
  struct Task {
    int64_t block;
    int64_t share;  ///< Of that block's segments.
  };

  TaskOrder(const Problem& problem, const Partition& partition)
      : per_sample_(partition.per_sample()) {
    if (problem.store.kind != KeyStore::Kind::kPaged || problem.batch < 2 ||
        partition.per_head() > 1) {
      return;
    }
    const PlanView plan = problem.plan->view();
    const auto first_page = [&](int64_t sample) {
      const auto spans = spans_of(plan, plan.row(sample, 0, problem.queries - 1));
      return spans.empty() ? -1 - sample : problem.store.place(sample, spans[0].begin).slab;
    };
    samples_.resize(problem.batch);
    std::iota(samples_.begin(), samples_.end(), 0);
    std::ranges::stable_sort(samples_, {}, first_page);
    if (std::ranges::adjacent_find(samples_, {}, first_page) == samples_.end()) samples_.clear();
  }

  bool shares_pages() const { return !samples_.empty(); }

  /// Where each block has `shares` tasks.
  Task operator()(int64_t number, int64_t shares) const {
    if (!shares_pages()) return {number / shares, number % shares};
    const int64_t turn = number / std::ssize(samples_);
    return {samples_[number % std::ssize(samples_)] * per_sample_ + turn / shares, turn % shares};
  }

 private:
  int64_t per_sample_;
  std::vector<int64_t> samples_;  // Those that begin with the same page are neighbours.
};

}  // namespace maskfuse::cpu
