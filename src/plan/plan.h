#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/memo.h"
#include "mask/row_list.h"
#include "mask/traits.h"
#include "maskfuse/mask.h"
#include "plan/plan_view.h"

namespace maskfuse {

/// A mask worked out for one shape: the spans of each row. Forward and backward, and every back
/// end, share it.
class Plan {
 public:
  /// The mask's remembered plan for this shape, or a new one, as a function always needs.
  /// Refuses a shape that does not fit.
  static std::shared_ptr<const Plan> of(std::string_view call, const Mask& mask,
                                        const MaskShape& shape);

  /// The shape that was planned: batch and heads are 1 where the mask does not vary along them.
  const MaskShape& shape() const { return shape_; }

  /// The keys that the spans of a row hold: at most, and on average. They estimate its work.
  int64_t widest_row() const { return widest_row_; }
  int64_t mean_row() const { return spanned_keys_ / std::max<int64_t>(rows_.size(), 1); }

  PlanView view() const;
  std::span<const Row> rows() const { return rows_.rows(); }
  std::span<const Span> spans() const { return rows_.spans(); }
  std::span<const Word> pool() const { return pool_; }
  int64_t bytes() const;

  /// The queries, in an order in which neighbours see nearly the same keys. It is empty if their
  /// own order does that, or if the rule knows of no better one.
  std::span<const int32_t> query_order() const { return query_order_; }

  /// Where back ends keep what they derive from the plan, such as its copy on a device.
  const Memo& derived() const { return *derived_; }

 private:
  Plan(const Rule& rule, const MaskShape& shape);

  MaskShape shape_;
  int64_t rows_per_head_;
  int64_t widest_row_ = 0;
  int64_t spanned_keys_ = 0;
  RowList rows_;
  std::vector<Word> pool_;
  std::vector<int32_t> query_order_;
  std::unique_ptr<Memo> derived_ = std::make_unique<Memo>();
};

}  // namespace maskfuse
