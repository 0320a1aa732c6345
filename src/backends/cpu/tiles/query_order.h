#pragma once

#include <memory>
#include <vector>

#include "plan/problem.h"

namespace maskfuse::cpu {

/// The order in which blocks take their queries, which brings together those that see the same
/// keys. It is the plan's if that has one, and else found from each sample's own rows.
class QueryOrder {
 public:
  /// Null if all queries stay as they are.
  static std::shared_ptr<const QueryOrder> of(const Problem& problem);

  explicit QueryOrder(const Plan& plan);

  /// Null if these queries stay as they are.
  const int64_t* queries(int64_t sample, int64_t head) const {
    const auto& order = orders_[(samples_ > 1 ? sample : 0) * heads_ + (heads_ > 1 ? head : 0)];
    return order.empty() ? nullptr : order.data();
  }

  bool is_common() const { return orders_.size() == 1; }

 private:
  int64_t samples_ = 1;
  int64_t heads_ = 1;
  std::vector<std::vector<int64_t>> orders_;
};

}  // namespace maskfuse::cpu
