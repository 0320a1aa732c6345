#include "plan/plan.h"

#include "mask/table.h"
#include "plan/order.h"

namespace maskfuse {

std::shared_ptr<const Plan> Plan::of(std::string_view call, const Mask& mask,
                                     const MaskShape& shape) {
  check_fits(call, mask, shape);
  const Rule& rule = mask.rule();
  const Extents distinct = distinct_rows(rule, shape);
  const auto make = [&] {
    return Plan(rule, {distinct[0], distinct[1], shape.queries, shape.keys});
  };
  if (rule.traits().is_live) return std::make_shared<const Plan>(make());
  return rule.plans().get<Plan>({distinct[0], distinct[1], shape.queries, shape.keys}, make);
}

Plan::Plan(const Rule& rule, const MaskShape& shape)
    : shape_(shape), rows_per_head_(distinct_rows(rule, shape)[2]) {
  Table table = tabulate(rule, shape);
  rows_ = std::move(table.rows);
  pool_ = std::move(table.pool).release();
  query_order_ = order_queries(rule, shape);
  int64_t keys = 0;
  for (int64_t row = 0; row < rows_.size(); ++row) {
    if (!rows_.repeats(row)) keys = spanned_keys(rows_[row]);
    widest_row_ = std::max(widest_row_, keys);
    spanned_keys_ += keys;
  }
}

PlanView Plan::view() const {
  return PlanView::of(rows().data(), spans().data(), pool_.data(), shape_.batch, shape_.heads,
                      rows_per_head_);
}

int64_t Plan::bytes() const {
  return rows_.bytes() + static_cast<int64_t>(pool().size_bytes() + query_order().size_bytes());
}

}  // namespace maskfuse
